// A sum over chunks whose bits do not depend on the number of threads: chunks are computed in any
// order and merged in rising order, through a ring of slots a little larger than the team.
#pragma once

#include "core/context.hpp"
#include "core/matrix.hpp"

namespace gramfit {

// compute(chunk, worker, slot) adds to `size` zeros; merge(slot) folds them into the result.
template <class Compute, class Merge>
void reduce(Team& team, Index chunks, double cost, Index size, Compute compute, Merge merge) {
  const Index ring = lesser(chunks, team.size() + 4), stride = round_up(size, 8);
  const Buffer slots(ring * stride);
  std::vector<char> ready(ring);
  std::atomic<Index> merged{0};
  std::mutex mutex;
  team.run(chunks, cost, [&](Index chunk, int worker) {
    while (chunk >= merged + ring) {
      if (team.failed()) return;
      std::this_thread::yield();
    }
    double* slot = &slots[chunk % ring * stride];
    if (chunk >= ring) std::fill_n(slot, size, 0.0);
    compute(chunk, worker, slot);
    const std::lock_guard lock(mutex);
    ready[chunk % ring] = true;
    for (; ready[merged % ring]; ++merged) {
      ready[merged % ring] = false;
      merge(&slots[merged % ring * stride]);
    }
  });
}

template <class Compute>
Buffer reduce_sum(Context context, Index chunks, double cost, Index size, Compute compute) {
  Buffer total(size);
  reduce(context.team, chunks, cost, size, compute,
         [&](const double* slot) { context.kernels.axpy(1, slot, total.data(), size); });
  return total;
}

}  // namespace gramfit
