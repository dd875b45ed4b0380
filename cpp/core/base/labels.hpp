// Turns labels into codes by hashing, in time linear in their number. A label is a string of bytes.
// Levels are numbered in order of first appearance, so the thread count changes no code.
#pragma once

#include <string>

#include "core/base/context.hpp"

namespace gramfit {

// Some labels, where their owner holds them. The first three layouts are Arrow's.
struct LabelChunk {
  enum class Layout {
    offsets32,
    offsets64,
    views,
    padded,       // `width` bytes each, less any zeros at the end
    padded_ucs4,  // the same in code points, which are read as UTF-8
    words,        // 8 bytes each
  };

  Layout layout;
  Index count;
  const char* items;                    // the offsets, the views, or the labels themselves
  std::vector<const char*> buffers{};   // what offsets and views point into
  Index width = 0;                      // of an item, in the padded layouts
  const std::uint8_t* valid = nullptr;  // a bit for each label, or null if none is missing
  Index first = 0;                      // the place of label 0 in `items` and `valid`
};

// Open addressing with linear probing. Level j is bytes[offsets[j] : offsets[j + 1]].
class LevelTable {
 public:
  // A label of up to 15 bytes with its size, or the hash of a longer one.
  struct Key {
    std::uint64_t low, high;
  };
  struct Batch;

  LevelTable();

  Index size() const { return static_cast<Index>(offsets.size()) - 1; }
  // Writes each label's code, or -1 if it is missing. A new label becomes a level.
  void add(const Batch& batch, std::int32_t* codes);
  // The same, with -1 for a new label.
  void find(const Batch& batch, std::int32_t* codes) const;

  std::vector<Index> offsets{0};
  std::string bytes;

 private:
  template <class Resolve>
  void code(const Batch& batch, std::int32_t* codes, Resolve resolve) const;
  bool holds(std::uint32_t number, const Batch& batch, Index i) const;
  std::size_t slot_of(const Batch& batch, Index i) const;
  std::uint32_t insert(const Batch& batch, Index i);
  void grow();

  int shift_ = 58;
  std::vector<std::uint32_t> slots_;  // a level's number, which is its code plus 1; or 0
  std::vector<Key> keys_;             // by number
};

// Both write a code for each label of the chunks, end to end.
LevelTable code_labels(Context context, const std::vector<LabelChunk>& chunks, std::int32_t* codes);
void find_labels(Context context, const LevelTable& levels, const std::vector<LabelChunk>& chunks,
                 std::int32_t* codes);

struct Extremes {
  Index least, most;
};
// Writes the low 32 bits of each value, in the same pass that finds their extremes.
Extremes narrow_integers(Context context, const Index* values, Index count, std::int32_t* out);

}  // namespace gramfit
