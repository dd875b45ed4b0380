// The threads of one call. They start when first needed and end with the call, so nothing is left
// to hang after fork(), and calls from different threads share nothing.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "kernels/table.hpp"

namespace gramfit {

// A rough cost in nanoseconds on one core. It decides how many threads help, never the result.
inline double cost_of(Index elements, Index operations_each = 0) {
  return static_cast<double>(elements) * (0.5 + static_cast<double>(operations_each) / 30);
}

class Team {
 public:
  using Task = std::function<void(Index index, int worker)>;

  // `watch` is called now and then on the calling thread, and throws to stop the work.
  explicit Team(int size, std::function<void()> watch = {});
  ~Team();

  int size() const { return size_; }
  bool failed() const { return failed_; }

  // Runs the task for each index below `count`, started in rising order. Rethrows the first error.
  void run(Index count, double cost, const Task& task);

 private:
  void recruit(Index wanted);
  void serve(int worker, Index round);
  void work(int worker);
  void watch();
  template <class Ready>
  void await(Ready ready);
  void announce();

  int size_;
  std::function<void()> watch_;
  std::chrono::steady_clock::time_point last_watch_;
  std::vector<std::thread> helpers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Task* task_ = nullptr;  // null tells the helpers to leave
  Index count_ = 0;
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> allocating_{false};
  alignas(64) std::atomic<Index> round_{0};
  alignas(64) std::atomic<Index> next_{0};
  alignas(64) std::atomic<Index> busy_{0};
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
