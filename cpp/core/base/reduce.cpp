#include "core/base/reduce.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <map>
#include <mutex>

namespace gramfit {
namespace {

// Sums by label land all over a large slot, which on small pages would mostly miss the TLB.
Buffer large_zeros(Index size) {
  Buffer slot(size);
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  const auto start = (reinterpret_cast<std::uintptr_t>(slot.data()) + kHugePage - 1) & -kHugePage;
  const auto end = reinterpret_cast<std::uintptr_t>(slot.data() + size) & -kHugePage;
  if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
  // As `touch` does, and for its reason.
  for (Index at = 0; at < size; at += 4096 / 8) static_cast<volatile double*>(slot.data())[at] = 0;
  return slot;
}

class MergeTree {
 public:
  MergeTree(Index chunks, Index size) : chunks_(chunks), size_(size) {}

  Buffer zeros() {
    std::unique_lock lock(mutex_);
    if (spare_.empty()) {
      lock.unlock();
      return large_zeros(size_);
    }
    Buffer slot = std::move(spare_.back());
    spare_.pop_back();
    lock.unlock();
    std::fill_n(slot.data(), size_, 0.0);
    return slot;
  }

  // Merges upwards, for as long as the sibling is finished.
  void add(Index first, Buffer slot, const MergeSlots& merge) {
    std::unique_lock lock(mutex_);
    for (Index length = 1; length < chunks_; length *= 2) {
      const Index sibling = first ^ length;
      if (sibling >= chunks_) continue;
      auto other = finished_.extract({sibling, length});
      if (!other) {
        finished_.emplace(std::pair(first, length), std::move(slot));
        return;
      }
      lock.unlock();
      if (sibling < first) std::swap(slot, other.mapped());
      first = lesser(first, sibling);
      merge(slot.data(), other.mapped().data());
      lock.lock();
      spare_.push_back(std::move(other.mapped()));
    }
    root_ = std::move(slot);
  }

  Buffer root() { return root_ ? std::move(*root_) : Buffer(size_); }

 private:
  Index chunks_, size_;
  std::mutex mutex_;
  std::map<std::pair<Index, Index>, Buffer> finished_;  // by first chunk and number of leaves
  std::vector<Buffer> spare_;
  std::optional<Buffer> root_;
};

}  // namespace

Buffer reduce(Team& team, Index chunks, double cost, Index size, const ComputeChunk& compute,
              const MergeSlots& merge) {
  MergeTree tree(chunks, size);
  team.run(chunks, cost, [&](Index chunk, int worker) {
    Buffer slot = tree.zeros();
    compute(chunk, worker, slot.data());
    tree.add(chunk, std::move(slot), merge);
  });
  return tree.root();
}

Buffer reduce_sum(Context context, Index chunks, double cost, Index size,
                  const ComputeChunk& compute) {
  return reduce(context.team, chunks, cost, size, compute,
                [&](double* sum, const double* more) { context.kernels.axpy(1, more, sum, size); });
}

}  // namespace gramfit
