#include "core/dense/gaps.hpp"

#include <cstring>

namespace gramfit {
namespace {

// Each thread counts for itself.
class Tally {
 public:
  Tally(const Team& team, const Rows& rows)
      : counts_(team.size(), std::vector<Index>(rows.cols() + 2 + kPadding)) {}

  Index* of(int worker) { return counts_[worker].data(); }

  void add_to(Index* total) const {
    for (const std::vector<Index>& of_worker : counts_) {
      std::transform(of_worker.begin(), of_worker.end() - kPadding, total, total, std::plus<>());
    }
  }

 private:
  static constexpr Index kPadding = 8;  // so that no two threads write to one cache line
  std::vector<std::vector<Index>> counts_;
};

// Writes the weights of a strip, with zeros where `gaps` is set, and returns how many those are.
Index weigh_strip(const Kernels& kernels, const Rows& rows, Index row, Index count, double* weights,
                  bool* gaps, Index* counts) {
  if (!rows.weighted()) std::fill_n(weights, count, 1.0);
  kernels.pack_strip(rows.weights, row, count, nullptr, nullptr, {weights, 0, count, 1});
  std::fill_n(gaps, count, false);
  kernels.mark_gaps(rows.x, row, count, weights, gaps, counts);
  kernels.mark_gaps(rows.y, row, count, weights, gaps, counts + rows.x.cols);
  kernels.mark_gaps(rows.weights, row, count, weights, gaps, counts + rows.cols());
  Index found = 0;
  for (Index i = 0; const void* next = std::memchr(gaps + i, true, count - i); ++i, ++found) {
    i = static_cast<const bool*>(next) - gaps;
    weights[i] = 0;
  }
  counts[rows.cols() + 1] += found;
  return found;
}

class GapWeigher : public Weigher {
 public:
  GapWeigher(const Kernels& kernels, const Rows& rows, Index* counts)
      : kernels_(kernels), rows_(rows), counts_(counts) {}

  void roots(Index row, Index count, Strip root, WeightTotals* totals) override {
    bool gaps[kMaxPackedRows];
    const Index left = count - weigh_strip(kernels_, rows_, row, count, root.data, gaps, counts_);
    std::fill(root.data + count, root.data + root.rows, 0.0);
    if (rows_.weighted()) return kernels_.take_roots(root.data, root.rows, totals);
    add(*totals, {static_cast<double>(left), 0, static_cast<double>(left)});
  }

 private:
  const Kernels& kernels_;
  Rows rows_;
  Index* counts_;
};

}  // namespace

void find_gaps(Context context, const Rows& rows, bool* out, Index* counts) {
  const Walk walk(rows.count(), rows.cols(), context.blocking.l2_strip_bytes);
  Tally tally(context.team, rows);
  context.team.run(walk.chunks, cost_of(rows.count() * rows.cols()), [&](Index chunk, int worker) {
    double weights[kMaxPackedRows];
    walk.each_strip(chunk, [&](Index row, Index count) {
      weigh_strip(context.kernels, rows, row, count, weights, out + row, tally.of(worker));
    });
  });
  tally.add_to(counts);
}

void moments_without_gaps(Context context, MomentJob job, bool centre, MomentSums& out,
                          Index* counts) {
  Tally tally(context.team, job.rows);
  job.weigher = [&](int worker, Index) {
    return std::make_unique<GapWeigher>(context.kernels, job.rows, tally.of(worker));
  };
  moments(context, job, centre, out);
  tally.add_to(counts);
}

}  // namespace gramfit
