#include "core/threads/team.hpp"

#include <algorithm>
#include <queue>
#include <utility>

#include "core/threads/clock.hpp"

namespace gramfit {
namespace {

using Clock = std::chrono::steady_clock;

// Nanoseconds of work that repay waking a parked thread, and calling one that is awake.
constexpr double kWorthWaking = 75e3;
constexpr double kWorthCalling = 15e3;
constexpr auto kWatchPeriod = std::chrono::milliseconds(50);

// The state of a run of some copies of a graph.
class ReadyTasks {
 public:
  ReadyTasks(const Graph& graph, Index copies)
      : graph_(graph), waits_(copies, graph.waits()), ready_(copies), left_(copies * graph.size()) {
    for (Index index = 0; index < graph.size(); ++index) {
      if (graph.waits()[index] > 0) continue;
      for (Queue& queue : ready_) queue.push(index);
      count_ += copies;
    }
  }

  // Finishes a task of `copy`, unless `done` is kNone, and waits for the next, which may be of
  // another copy. Returns kNone at the end.
  Index next(Index& copy, Index done) {
    std::unique_lock lock(mutex_);
    if (done != Graph::kNone) {
      graph_.each_successor(done, [&](Index later) {
        if (--waits_[copy][later] > 0) return;
        ready_[copy].push(later);
        ++count_;
      });
      if (--left_ == 0) stop();
    }
    while (count_ == 0 && !stopped_) {
      lock.unlock();
      changed_.wait([&] { return count_ > 0 || stopped_; });
      lock.lock();
    }
    if (stopped_) return Graph::kNone;
    while (ready_[copy].empty()) copy = (copy + 1) % static_cast<Index>(ready_.size());
    const Index index = ready_[copy].top();
    ready_[copy].pop();
    const bool more = --count_ > 0;
    lock.unlock();
    if (more) changed_.announce();
    return index;
  }

  void stop() {
    stopped_ = true;
    changed_.announce();
  }

 private:
  using Queue = std::priority_queue<Index, std::vector<Index>, std::greater<>>;

  const Graph& graph_;
  std::mutex mutex_;
  std::vector<std::vector<int>> waits_;
  std::vector<Queue> ready_;
  Index left_;
  std::atomic<Index> count_{0};
  std::atomic<bool> stopped_{false};
  Event changed_;
};

// Runs the tasks in turn, and finds when each would end if it started as soon as it could.
void record_span(const Graph& graph, Index copies, const Team::GraphTask& task) {
  const double start = cpu_seconds();
  double now = start, span = 0;
  for (Index copy = 0; copy < copies; ++copy) {
    std::vector<double> starts(graph.size());
    for (Index index = 0; index < graph.size(); ++index) {
      task(copy, index, 0);
      const double before = std::exchange(now, cpu_seconds());
      const double end = starts[index] + (now - before);
      graph.each_successor(index, [&](Index at) { starts[at] = std::max(starts[at], end); });
      span = std::max(span, end);
    }
  }
  instruments.off_span += now - start - span;
}

}  // namespace

Team::Team(int size, std::function<void()> watch)
    : size_(std::max(size, 1)), watch_(std::move(watch)), last_watch_(Clock::now()) {}

Team::~Team() {
  if (pool_) Pool::park(std::move(pool_));
}

void Team::watch() {
  if (!watch_ || Clock::now() - last_watch_ < kWatchPeriod) return;
  watch_();
  last_watch_ = Clock::now();
}

// Returns how many threads should share some work, the caller included.
int Team::recruit(Index count, double cost) {
  if (instruments.always_share) cost = size_ * kWorthWaking;
  const auto most = static_cast<double>(lesser(count, size_));
  if (const auto wanted = static_cast<int>(std::min(most, cost / kWorthWaking));
      wanted > members_) {
    if (!pool_) pool_ = Pool::borrow();
    members_ = instruments.record_span ? wanted : pool_->grow(wanted);
  }
  return std::min(members_, static_cast<int>(std::min(most, 1 + cost / kWorthCalling)));
}

void Team::share(int width, Index count, const Task& task) {
  alignas(64) std::atomic<Index> next{0};
  alignas(64) std::atomic<bool> failed{false};
  std::exception_ptr error;
  const auto work = [&](int worker) {
    while (instruments.always_share && worker == 0 && next == 0) std::this_thread::yield();
    try {
      for (Index index; !failed && (index = next++) < count;) {
        task(index, worker);
        if (worker == 0) watch();
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  pool_->run(width, std::ref(work));
  if (failed) std::rethrow_exception(error);
}

void Team::run(Index count, double cost, const Task& task) {
  watch();
  const int width = recruit(count, cost);
  if (width <= 1) {
    for (Index index = 0; index < count; ++index, watch()) task(index, 0);
  } else if (instruments.record_span) {
    Graph single;
    single.add();
    record_span(single, count, [&](Index index, Index, int) { task(index, 0); });
  } else {
    share(width, count, task);
  }
}

void Team::run(const Graph& graph, Index copies, double cost, const GraphTask& task) {
  const int width = recruit(copies * graph.size(), cost);
  if (width <= 1) {
    for (Index copy = 0; copy < copies; ++copy) {
      for (Index index = 0; index < graph.size(); ++index, watch()) task(copy, index, 0);
    }
    return;
  }
  if (instruments.record_span) return record_span(graph, copies, task);
  ReadyTasks ready(graph, copies);
  share(width, width, [&](Index, int worker) {
    try {
      Index copy = worker * copies / width, index = Graph::kNone;
      while ((index = ready.next(copy, index)) != Graph::kNone) {
        task(copy, index, worker);
        if (worker == 0) watch();
      }
    } catch (...) {
      ready.stop();
      throw;
    }
  });
}

}  // namespace gramfit
