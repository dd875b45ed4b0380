// The threads of one call, and how they share out its tasks. Helpers are borrowed when first
// needed.
#pragma once

#include <exception>
#include <optional>

#include "core/threads/graph.hpp"
#include "core/threads/pool.hpp"

namespace gramfit {

// A rough cost in nanoseconds on one core. It decides how many threads help, never the result.
inline double cost_of(Index elements, Index operations_each = 0) {
  return static_cast<double>(elements) * (0.5 + static_cast<double>(operations_each) / 30);
}

// Switches for tests and benchmarks, for the whole process. Set them while no call runs.
struct Instruments {
  bool always_share = false;  // whatever the cost, and a helper takes the first task
  bool record_span = false;   // tasks that would be shared run in turn on the caller, timed
  double off_span = 0;        // their CPU seconds, less the longest chain of each run
};
inline Instruments instruments;

class Team {
 public:
  using Task = std::function<void(Index index, int worker)>;
  using GraphTask = std::function<void(Index copy, Index index, int worker)>;

  // `watch` is called now and then on the calling thread, and throws to stop the work.
  explicit Team(int size, std::function<void()> watch = {});
  ~Team();

  int size() const { return size_; }

  // Runs the task for each index below `count`, started in rising order. Rethrows the first error.
  void run(Index count, double cost, const Task& task);

  // Runs independent copies of a graph. A thread keeps to one copy, whose data is in its cache, for
  // as long as that has a task ready.
  void run(const Graph& graph, Index copies, double cost, const GraphTask& task);

 private:
  int recruit(Index count, double cost);
  void share(int width, Index count, const Task& task);
  void watch();

  int size_;
  int members_ = 1;
  std::unique_ptr<Pool> pool_;
  std::function<void()> watch_;
  std::chrono::steady_clock::time_point last_watch_;
};

// Scratch space that each worker makes on first use.
template <class T>
class PerWorker {
 public:
  explicit PerWorker(const Team& team) : items_(team.size()) {}

  template <class... Arguments>
  T& get(int worker, Arguments&&... arguments) {
    if (!items_[worker]) items_[worker].emplace(arguments...);
    return *items_[worker];
  }

 private:
  std::vector<std::optional<T>> items_;
};

}  // namespace gramfit
