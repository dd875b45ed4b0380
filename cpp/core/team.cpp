#include "core/team.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#endif

namespace gramfit {
namespace {

using Clock = std::chrono::steady_clock;

// Nanoseconds of work that repay starting a thread, and waking one.
constexpr double kWorthStarting = 150e3;
constexpr double kWorthWaking = 15e3;
// Rounds of a factorisation follow each other faster than a sleeping thread wakes.
constexpr auto kSpin = std::chrono::microseconds(500);
constexpr auto kWatchPeriod = std::chrono::milliseconds(50);

// A thread's first exception allocates its record of exceptions, and glibc ends the process if
// that fails. So a helper makes the record at once, and takes no work if there is no room for it.
bool prepare_to_throw() {
  void* volatile room = std::malloc(64 << 10);
  if (!room) return false;
  std::free(room);
  [[maybe_unused]] volatile int in_flight = std::uncaught_exceptions();
  return true;
}

// Turns are far shorter than the sleep and waking that a mutex would cost each thread.
void take_turn(std::atomic<bool>& taken) {
  while (taken.exchange(true)) std::this_thread::yield();
}

// Linux often starts a thread on its parent's CPU, and moves it only some milliseconds later. This
// moves it at once, and leaves it free to go anywhere.
void move_off_this_cpu([[maybe_unused]] std::thread& helper) {
#if defined(__linux__)
  cpu_set_t allowed;
  const int cpu = sched_getcpu();
  if (cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (pthread_setaffinity_np(helper.native_handle(), sizeof others, &others) != 0) return;
  pthread_setaffinity_np(helper.native_handle(), sizeof allowed, &allowed);
#endif
}

}  // namespace

Team::Team(int size, std::function<void()> watch)
    : size_(std::max(size, 1)), watch_(std::move(watch)), last_watch_(Clock::now()) {}

Team::~Team() {
  task_ = nullptr;
  ++round_;
  announce();
  for (std::thread& helper : helpers_) helper.join();
}

template <class Ready>
void Team::await(Ready ready) {
  const auto deadline = Clock::now() + kSpin;
  while (!ready()) {
    if (Clock::now() > deadline) {
      std::unique_lock lock(mutex_);
      return changed_.wait(lock, ready);
    }
    std::this_thread::yield();
  }
}

void Team::announce() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Team::watch() {
  if (!watch_ || Clock::now() - last_watch_ < kWatchPeriod) return;
  watch_();
  last_watch_ = Clock::now();
}

// No other member may allocate while a helper prepares to throw, or the room that it found could be
// gone. So helpers prepare one at a time, after all have started and before any work does.
void Team::recruit(Index wanted) {
  if (static_cast<Index>(helpers_.size()) + 1 >= wanted) return;
  take_turn(allocating_);
  try {
    while (static_cast<Index>(helpers_.size()) + 1 < wanted) {
      helpers_.emplace_back(&Team::serve, this, static_cast<int>(helpers_.size()) + 1,
                            round_.load());
      ++busy_;
      move_off_this_cpu(helpers_.back());
    }
  } catch (const std::exception&) {
    // The system has no more threads to give. Those that exist reach the same result.
  }
  allocating_ = false;
  await([&] { return busy_ == 0; });
}

void Team::serve(int worker, Index round) {
  take_turn(allocating_);
  const bool able = prepare_to_throw();
  allocating_ = false;
  if (--busy_ == 0) announce();
  for (;; ++round) {
    await([&] { return round_ != round; });
    if (!task_) return;
    if (able) work(worker);
    if (--busy_ == 0) announce();
  }
}

void Team::work(int worker) {
  try {
    for (Index index; !failed_ && (index = next_++) < count_;) {
      (*task_)(index, worker);
      if (worker == 0) watch();
    }
  } catch (...) {
    if (!failed_.exchange(true)) error_ = std::current_exception();
  }
}

void Team::run(Index count, double cost, const Task& task) {
  watch();
  recruit(lesser(count, static_cast<Index>(std::min<double>(size_, cost / kWorthStarting))));
  task_ = &task;
  count_ = count;
  next_ = 0;
  if (!helpers_.empty() && count > 1 && cost > kWorthWaking) {
    busy_ = static_cast<Index>(helpers_.size());
    ++round_;
    announce();
  }
  work(0);
  await([&] { return busy_ == 0; });
  if (failed_) std::rethrow_exception(error_);
}

}  // namespace gramfit
