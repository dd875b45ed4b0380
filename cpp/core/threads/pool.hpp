// Helper threads, which sleep between calls. One pool is kept parked. A call borrows it whole, or
// starts another if it is taken, so calls from different threads share nothing.
#pragma once

#include <cfenv>
#include <functional>
#include <memory>
#include <vector>

#include "core/threads/event.hpp"

#if defined(__linux__)
#include <sched.h>
#endif

namespace gramfit {

// The CPUs that the thread which made this may run on. Only Linux says.
class Affinity {
 public:
  Affinity();
  bool operator==(const Affinity& other) const;

  // From now on, the helpers of a thread that may run on just the CPUs `bound` run on all of
  // `wide`.
  static void widen(const std::vector<int>& bound, const std::vector<int>& wide);
  // Lets this thread run on these CPUs.
  void adopt() const;

  static int current_cpu();
  // Moves this thread if it is on `cpu` and there is a CPU for each of `threads`.
  void leave(int cpu, int threads) const;

 private:
#if defined(__linux__)
  cpu_set_t allowed_{};
#endif
};

class Pool {
 public:
  static std::unique_ptr<Pool> borrow();
  static void park(std::unique_ptr<Pool> pool);
  ~Pool();

  // Starts threads until there are `wanted`, the caller included. Returns how many of them exist.
  int grow(int wanted);

  // Calls work(0), and work(worker) on each helper below `width` that wakes before that returns:
  // a helper that gets no CPU holds up nobody. `work` must not throw.
  void run(int width, const std::function<void(int worker)>& work);

 private:
  struct alignas(64) Helper {
    std::atomic<unsigned> calls{0};
    Event called;
    std::thread thread;
  };

  void serve(Helper& self, int worker);
  void call_helpers_of(int worker);

  const Affinity affinity_;
  std::vector<std::unique_ptr<Helper>> helpers_;
  const std::function<void(int)>* work_ = nullptr;
  std::fenv_t arithmetic_;
  std::atomic<int> caller_cpu_{-1};
  std::atomic<bool> allocating_{false}, starved_{false}, leaving_{false};
  alignas(64) std::atomic<int> width_{0};  // zero between rounds
  alignas(64) std::atomic<int> busy_{0};
  Event idle_;
};

}  // namespace gramfit
