#include "core/threads/pool.hpp"

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include <algorithm>
#include <cstdlib>

namespace gramfit {
namespace {

// Not freed at exit, when a daemon thread may still be calling.
std::atomic<Pool*> parked{nullptr};

#if defined(_WIN32)
constexpr bool can_park = true;
#else
// The parked threads end before a fork, so that they do not make Python warn of one. The child
// forgets a pool that was parked in the meantime, since it has none of the threads.
const bool can_park =
    pthread_atfork([] { delete parked.exchange(nullptr); }, nullptr, [] { parked = nullptr; }) == 0;
#endif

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

}  // namespace

#if defined(__linux__)
namespace {
struct Widening {
  cpu_set_t bound, wide;
};
// One that is replaced is never freed, since another thread may be reading it.
std::atomic<const Widening*> widening = nullptr;
}  // namespace

Affinity::Affinity() {
  sched_getaffinity(0, sizeof allowed_, &allowed_);
  const Widening* known = widening;
  if (known && CPU_EQUAL(&allowed_, &known->bound)) allowed_ = known->wide;
}
void Affinity::widen(const std::vector<int>& bound, const std::vector<int>& wide) {
  auto* made = new Widening{};
  for (const int cpu : bound) CPU_SET(cpu, &made->bound);
  for (const int cpu : wide) CPU_SET(cpu, &made->wide);
  widening = made;
}
void Affinity::adopt() const {
  if (widening) sched_setaffinity(0, sizeof allowed_, &allowed_);
}
bool Affinity::operator==(const Affinity& other) const {
  return CPU_EQUAL(&allowed_, &other.allowed_);
}
int Affinity::current_cpu() { return sched_getcpu(); }

void Affinity::leave(int cpu, int threads) const {
  if (cpu < 0 || cpu != current_cpu() || threads > CPU_COUNT(&allowed_)) return;
  const Affinity original;
  cpu_set_t others = original.allowed_;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) != 0) return;
  sched_setaffinity(0, sizeof original.allowed_, &original.allowed_);
}
#else
Affinity::Affinity() {}
void Affinity::widen(const std::vector<int>&, const std::vector<int>&) {}
void Affinity::adopt() const {}
bool Affinity::operator==(const Affinity&) const { return true; }
int Affinity::current_cpu() { return -1; }
void Affinity::leave(int, int) const {}
#endif

std::unique_ptr<Pool> Pool::borrow() {
  std::unique_ptr<Pool> pool(parked.exchange(nullptr));
  // Threads inherit their CPUs when they start, and the caller's may have changed since.
  return pool && pool->affinity_ == Affinity() ? std::move(pool) : std::make_unique<Pool>();
}

void Pool::park(std::unique_ptr<Pool> pool) {
  if (can_park && !pool->starved_) delete parked.exchange(pool.release());
}

Pool::~Pool() {
  leaving_ = true;
  for (const auto& helper : helpers_) helper->called.announce();
  for (const auto& helper : helpers_) helper->thread.join();
}

// No other member may allocate while a helper prepares to throw, or the room that it found could be
// gone. So helpers prepare one at a time, after all have started and before any work does.
int Pool::grow(int wanted) {
  const auto size = [&] { return static_cast<int>(helpers_.size()) + 1; };
  if (size() >= wanted) return wanted;
  take_turn(allocating_);
  try {
    helpers_.reserve(wanted);
    while (size() < wanted) {
      auto helper = std::make_unique<Helper>();
      helper->thread = std::thread(&Pool::serve, this, std::ref(*helper), size());
      helpers_.push_back(std::move(helper));
      ++busy_;
    }
  } catch (const std::exception&) {
    // The system has no more threads to give. Those that exist reach the same result.
  }
  allocating_ = false;
  idle_.wait([&] { return busy_ == 0; });
  return size();
}

// Each thread wakes two more, so that all are awake after a logarithmic delay.
void Pool::call_helpers_of(int worker) {
  for (int next = 2 * worker + 1; next < std::min(2 * worker + 3, width_.load()); ++next) {
    ++helpers_[next - 1]->calls;
    helpers_[next - 1]->called.announce();
  }
}

void Pool::serve(Helper& self, int worker) {
  affinity_.adopt();
  take_turn(allocating_);
  const bool able = prepare_to_throw();
  if (!able) starved_ = true;
  allocating_ = false;
  for (unsigned answered = 0;;) {
    if (--busy_ == 0) idle_.announce();
    self.called.wait([&] { return self.calls != answered || leaving_; });
    if (leaving_) return;
    answered = self.calls;
    // Linux often wakes a thread on its waker's CPU, and moves it only some milliseconds later.
    affinity_.leave(caller_cpu_, width_);
    // The caller closes the round and then waits for `busy_`, so one of the two sees the other.
    ++busy_;
    if (worker >= width_) continue;
    call_helpers_of(worker);
    // Rounding and flushing modes belong to a thread, and results must not depend on the thread.
    std::fesetenv(&arithmetic_);
    if (able) (*work_)(worker);
  }
}

void Pool::run(int width, const std::function<void(int)>& work) {
  work_ = &work;
  std::fegetenv(&arithmetic_);
  caller_cpu_ = Affinity::current_cpu();
  width_ = width;
  call_helpers_of(0);
  work(0);
  width_ = 0;
  idle_.wait([&] { return busy_ == 0; });
}

}  // namespace gramfit
