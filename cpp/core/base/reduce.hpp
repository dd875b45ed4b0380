// A sum over chunks whose bits do not depend on the number of threads. Chunks are the leaves of a
// fixed binary tree, and whoever finishes the second of two siblings merges them, so no thread
// waits for another. Chunks start in rising order, which leaves O(threads * log(chunks)) partial
// sums alive at the worst, and about threads + log2(chunks) as a rule.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

using ComputeChunk = std::function<void(Index chunk, int worker, double* slot)>;
using MergeSlots = std::function<void(double* earlier, const double* later)>;

// `compute` adds a chunk to `size` zeros. `merge` adds one run of chunks to the run before it, and
// is called from several threads at once. Returns the root of the tree.
Buffer reduce(Team& team, Index chunks, double cost, Index size, const ComputeChunk& compute,
              const MergeSlots& merge);

Buffer reduce_sum(Context context, Index chunks, double cost, Index size,
                  const ComputeChunk& compute);

}  // namespace gramfit
