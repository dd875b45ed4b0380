// Tasks that wait for one another. They are numbered as they are added, and wait only for earlier
// ones. Of those that are ready, the earliest runs first.
#pragma once

#include <vector>

#include "kernels/table.hpp"

namespace gramfit {

class Graph {
 public:
  static constexpr Index kNone = -1;

  Index size() const { return static_cast<Index>(waits_.size()); }

  Index add(std::initializer_list<Index> after = {}) {
    waits_.push_back(0);
    last_edge_.push_back(kNone);
    for (const Index earlier : after) wait_for(earlier);
    return size() - 1;
  }

  // Makes the newest task wait for one more, unless that is kNone.
  void wait_for(Index earlier) {
    if (earlier == kNone) return;
    edges_.push_back({static_cast<int>(size() - 1), last_edge_[earlier]});
    last_edge_[earlier] = static_cast<int>(edges_.size() - 1);
    ++waits_.back();
  }

  // How many tasks each one waits for.
  const std::vector<int>& waits() const { return waits_; }

  template <class Visit>
  void each_successor(Index task, Visit visit) const {
    for (int at = last_edge_[task]; at != kNone; at = edges_[at].previous) visit(edges_[at].to);
  }

 private:
  struct Edge {
    int to;
    int previous;  // from the same task
  };

  std::vector<int> waits_, last_edge_;
  std::vector<Edge> edges_;
};

}  // namespace gramfit
