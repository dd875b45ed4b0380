// Adding strips of narrow data to one small set of sums, which lie together so that they merge
// fast.
#pragma once

#include "core/dense/moments.hpp"
#include "core/linalg/product.hpp"

namespace gramfit {

// Where the sums lie: the cross products, the targets' sums and squares, and the weights' totals.
struct SumsLayout {
  explicit SumsLayout(const Rows& rows);

  // Fills what `sum_by_strips` does.
  void copy(const double* slot, MomentSums& out) const;

  Index stride, sums, squares, weights, size;
};

// One thread's scratch space.
class StripSummer {
 public:
  StripSummer(const Kernels& kernels, const MomentJob& job, int worker, Index most_rows);

  // How far ahead of a strip of `count` rows to fetch.
  Index lead(Index count) const;

  // Meanwhile fetches as many rows of `source`, from `next` on.
  void add(Index row, Index count, double* slot, const Rows& source, Index next);

 private:
  const Kernels& kernels_;
  const MomentJob& job_;
  SumsLayout at_;
  bool in_place_;
  Index d_, packed_;
  StripPacker packer_;
  Slab panels_;
  std::unique_ptr<Weigher> weigher_;
  PrefetchList upcoming_;
};

}  // namespace gramfit
