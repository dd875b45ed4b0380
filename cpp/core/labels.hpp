// Turns 64-bit labels into codes by hashing, in time linear in their number. Each thread numbers
// the labels in the order that it meets them, so that a label is hashed only once.
#pragma once

#include "core/context.hpp"

namespace gramfit {

// Open addressing with linear probing.
class LevelTable {
 public:
  // Gives each label a number from 1, which is a new one if it has none yet.
  void number(const Index* labels, Index count, Index* out);
  // 0 if it has none.
  Index find(Index label) const { return slots_[slot_of(label)]; }

  std::vector<Index> levels{0};  // by number

 private:
  std::size_t slot_of(Index label) const;
  Index insert(Index label);

  int shift_ = 58;
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(64);
};

class LabelCoder {
 public:
  LabelCoder(Context context, const Index* labels, Index count, Index* codes);

  // Every label at least once, and at most once for each thread, in no fixed order.
  std::vector<Index> found() const;
  // Makes each code the position of its label among `levels`, or -1.
  void finish(Context context, const Index* levels, Index level_count) const;

 private:
  Index count_;
  Index* codes_;
  std::vector<LevelTable> tables_;
  std::vector<int> workers_;  // of each chunk
};

}  // namespace gramfit
