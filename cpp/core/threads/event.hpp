// Waiting for a condition on atomic variables, which another thread changes and then announces.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace gramfit {

class Event {
 public:
  template <class Ready>
  void wait(Ready ready) {
    publish_stores();
    if (ready()) return;
    const auto start = std::chrono::steady_clock::now();
    while (!ready()) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > kSleepAfter) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        changed_.wait(lock, ready);
        --sleepers_;
        return;
      }
      if (waited > kYieldAfter) std::this_thread::yield();
    }
  }

  void announce() {
    publish_stores();
    if (sleepers_ == 0) return;
    // Once the lock is free, a sleeper has either seen the change or begun to wait.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  // Each of two threads stores one variable and loads the other's, and one must see both. Real CPUs
  // need no fence for that, but QEMU lets an Arm load pass the store before it on an x86 host.
  static void publish_stores() { std::atomic_thread_fence(std::memory_order_seq_cst); }

  // On a busy machine a yield gives away a whole time slice, too much for the shortest waits.
  static constexpr std::chrono::microseconds kYieldAfter{20};
  // Rounds of a factorisation follow each other faster than a sleeping thread wakes.
  static constexpr std::chrono::microseconds kSleepAfter{200};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_{0};
};

}  // namespace gramfit
