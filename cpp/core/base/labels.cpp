#include "core/base/labels.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string_view>

namespace gramfit {
namespace {

using Key = LevelTable::Key;
using Layout = LabelChunk::Layout;

constexpr Index kBatch = 256;
constexpr Index kChunkLabels = 1 << 16;
// A collision is slow, so a table that is small enough to stay in cache is kept emptier.
constexpr std::size_t kFewSlots = 1 << 19;
constexpr double kProbeCost = 5;
constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;
// The top byte of a key is the size of a short label, or one of these.
constexpr std::uint64_t kMissing = std::uint64_t{0x40} << 56, kLong = std::uint64_t{0x80} << 56;
constexpr std::size_t kMostShort = 15;
// An Arrow view: a size, and then up to 12 bytes, or else 4 bytes, a buffer and an offset.
constexpr Index kViewBytes = 16, kMostInView = 12;

template <class T>
T load(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

std::uint64_t little_endian(std::uint64_t word) {
  return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : __builtin_bswap64(word);
}

std::uint64_t mix(std::uint64_t word) { return (word ^ word >> 32) * kGolden; }
std::uint64_t hash_of(Key key) { return mix(mix(key.low) + key.high); }
bool same(Key a, Key b) { return ((a.low ^ b.low) | (a.high ^ b.high)) == 0; }

// Loads overlap, so that none reads past the label.
inline Key key_of(std::string_view label) {
  const char* at = label.data();
  const std::uint64_t size = label.size();
  if (size > kMostShort) {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i + 8 < size; i += 8) hash = mix(hash + load<std::uint64_t>(at + i));
    return {mix(hash) + load<std::uint64_t>(at + size - 8), kLong | size};
  }
  if (size >= 8) {
    const std::uint64_t last = little_endian(load<std::uint64_t>(at + size - 8));
    return {load<std::uint64_t>(at), last >> 8 >> 8 * (kMostShort - size) | size << 56};
  }
  if (size >= 4) {
    const std::uint64_t last = load<std::uint32_t>(at + size - 4);
    return {load<std::uint32_t>(at) | last << 32, size << 56};
  }
  if (size == 0) return {0, 0};
  const auto byte = [=](std::size_t i) { return std::uint64_t{load<std::uint8_t>(at + i)}; };
  return {byte(0) | byte(size / 2) << 8 | byte(size - 1) << 16, size << 56};
}

// The bytes of a padded item, up to its last unit that is not zero.
template <class Unit>
Index unpadded(const char* item, Index width) {
  constexpr Index kUnit = sizeof(Unit);
  while (width >= 8 && !load<std::uint64_t>(item + width - 8)) width -= 8;
  while (width && !load<Unit>(item + width - kUnit)) width -= kUnit;
  return width;
}

// Writes at most as many bytes as it reads, and returns their end.
char* write_utf8(const char* item, Index width, char* out) {
  for (const char* end = item + unpadded<std::uint32_t>(item, width); item < end; item += 4) {
    const auto point = load<std::uint32_t>(item);
    if (point < 0x80) {
      *out++ = static_cast<char>(point);
      continue;
    }
    int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    *out++ = static_cast<char>(0xff80 >> more | point >> 6 * more);
    while (more--) *out++ = static_cast<char>(0x80 | (point >> 6 * more & 0x3f));
  }
  return out;
}

}  // namespace

// A few rows, as runs of equal labels. Only the first of a run is looked up.
struct LevelTable::Batch {
  Index rows, runs;
  bool has_long;
  std::uint8_t run_of[kBatch];
  Key keys[kBatch + 1];
  std::string_view labels[kBatch + 1];
  std::string utf8;

  void read(const LabelChunk& chunk, Index first, Index count);

 private:
  template <class Label>
  void fill(const std::uint8_t* valid, Index first, Label label_at);
};

template <class Label>
void LevelTable::Batch::fill(const std::uint8_t* valid, Index first, Label label_at) {
  Key last{0, ~std::uint64_t{0}};
  Index count = 0;
  std::uint64_t marks = 0;
  for (Index i = 0, n = rows; i < n; ++i) {
    const Index row = first + i;
    const bool missing = valid && !(valid[row >> 3] >> (row & 7) & 1);
    const std::string_view label = missing ? std::string_view() : label_at(row);
    const Key key = missing ? Key{0, kMissing} : key_of(label);
    bool repeats = same(key, last);
    if (key.high & kLong && repeats) repeats = label == labels[count - 1];
    keys[count] = last = key;
    labels[count] = label;
    marks |= key.high;
    count += !repeats;
    run_of[i] = static_cast<std::uint8_t>(count - 1);
  }
  runs = count;
  has_long = marks & kLong;
}

void LevelTable::Batch::read(const LabelChunk& chunk, Index first, Index count) {
  const char* const items = chunk.items;
  const char* const* buffers = chunk.buffers.data();
  const Index width = chunk.width;
  const auto each = [&](auto label_at) { fill(chunk.valid, chunk.first + first, label_at); };
  const auto by_offsets = [&](auto type) {
    each([items, data = buffers[0]](Index row) {
      using Offset = decltype(type);
      const auto start = load<Offset>(items + row * sizeof(Offset));
      return std::string_view(data + start,
                              load<Offset>(items + (row + 1) * sizeof(Offset)) - start);
    });
  };
  rows = count;
  switch (chunk.layout) {
    case Layout::offsets32:
      return by_offsets(std::int32_t{});
    case Layout::offsets64:
      return by_offsets(std::int64_t{});
    case Layout::views:
      return each([=](Index row) {
        const char* view = items + row * kViewBytes;
        const auto field = [=](Index j) { return load<std::int32_t>(view + 4 * j); };
        const char* start = field(0) <= kMostInView ? view + 4 : buffers[field(2)] + field(3);
        return std::string_view(start, field(0));
      });
    case Layout::padded:
      return each([=](Index row) {
        const char* item = items + row * width;
        return std::string_view(item, unpadded<std::uint8_t>(item, width));
      });
    case Layout::padded_ucs4:
      utf8.resize(count * width);
      return each([=, end = utf8.data()](Index row) mutable {
        char* const start = end;
        end = write_utf8(items + row * width, width, start);
        return std::string_view(start, end - start);
      });
    case Layout::words:
      return each([=](Index row) { return std::string_view(items + 8 * row, 8); });
  }
}

LevelTable::LevelTable() : slots_(std::size_t{1} << (64 - shift_)), keys_{{0, kMissing}} {}

bool LevelTable::holds(std::uint32_t number, const Batch& batch, Index i) const {
  if (!same(keys_[number], batch.keys[i])) return false;
  const std::string_view label = batch.labels[i];
  return label.size() <= kMostShort ||
         !std::memcmp(bytes.data() + offsets[number - 1], label.data(), label.size());
}

std::size_t LevelTable::slot_of(const Batch& batch, Index i) const {
  std::size_t at = hash_of(batch.keys[i]) >> shift_;
  while (slots_[at] && !holds(slots_[at], batch, i)) at = (at + 1) & (slots_.size() - 1);
  return at;
}

void LevelTable::grow() {
  shift_ -= slots_.size() < kFewSlots / 2 ? 2 : 1;
  slots_.assign(std::size_t{1} << (64 - shift_), 0);
  for (std::uint32_t number = 1; number < keys_.size(); ++number) {
    std::size_t at = hash_of(keys_[number]) >> shift_;
    while (slots_[at]) at = (at + 1) & (slots_.size() - 1);
    slots_[at] = number;
  }
}

std::uint32_t LevelTable::insert(const Batch& batch, Index i) {
  std::uint32_t& slot = slots_[slot_of(batch, i)];
  if (slot || batch.keys[i].high == kMissing) return slot;
  const auto number = static_cast<std::uint32_t>(keys_.size());
  if (number == INT32_MAX) throw std::length_error("there are too many distinct labels");
  slot = number;
  keys_.push_back(batch.keys[i]);
  offsets.push_back(static_cast<Index>(bytes.append(batch.labels[i]).size()));
  if (slots_.size() < (slots_.size() < kFewSlots ? 6 : 2) * keys_.size()) grow();
  return number;
}

// Most labels are in their first slot. Listing the others keeps them from being mispredicted
// branches, and lets many slots be fetched at once.
template <class Resolve>
void LevelTable::code(const Batch& batch, std::int32_t* codes, Resolve resolve) const {
  std::uint32_t numbers[kBatch];
  Index others[kBatch], listed = 0;
  for (Index i = 0; i < batch.runs; ++i) numbers[i] = slots_[hash_of(batch.keys[i]) >> shift_];
  for (Index i = 0; i < batch.runs; ++i) {
    others[listed] = i;
    listed +=
        !(batch.has_long ? holds(numbers[i], batch, i) : same(keys_[numbers[i]], batch.keys[i]));
  }
  std::for_each(others, others + listed, [&](Index i) { numbers[i] = resolve(i); });
  for (Index i = 0; i < batch.rows; ++i) {
    codes[i] = static_cast<std::int32_t>(numbers[batch.run_of[i]]) - 1;
  }
}

void LevelTable::add(const Batch& batch, std::int32_t* codes) {
  code(batch, codes, [&](Index i) { return insert(batch, i); });
}

void LevelTable::find(const Batch& batch, std::int32_t* codes) const {
  code(batch, codes, [&](Index i) { return slots_[slot_of(batch, i)]; });
}

namespace {

// Equal ranges of the labels of some chunks, at most one for each thread.
class Ranges {
 public:
  Ranges(const std::vector<LabelChunk>& chunks, int threads) : chunks_(chunks) {
    for (const LabelChunk& chunk : chunks) total += chunk.count;
    count = std::clamp<Index>(total / kChunkLabels, 1, threads);
  }

  Index start(Index range) const { return total * range / count; }

  // Calls visit(batch, its first row) for each batch of a range.
  template <class Visit>
  void read(Index range, Visit visit) const {
    LevelTable::Batch batch;
    Index before = 0;
    for (const LabelChunk& chunk : chunks_) {
      const Index end = lesser(start(range + 1), before + chunk.count);
      for (Index row = std::max(start(range), before); row < end; row += kBatch) {
        batch.read(chunk, row - before, lesser(kBatch, end - row));
        visit(batch, row);
      }
      before += chunk.count;
    }
  }

  Index total = 0, count;

 private:
  const std::vector<LabelChunk>& chunks_;
};

// Adds the levels of `other`. Entry 1 + j of the result is the new code of its level j.
std::vector<std::int32_t> merge(LevelTable& table, const LevelTable& other) {
  const auto* items = reinterpret_cast<const char*>(other.offsets.data());
  const std::vector<LabelChunk> levels{
      {Layout::offsets64, other.size(), items, {other.bytes.data()}}};
  std::vector<std::int32_t> places(other.size() + 1, -1);
  Ranges(levels, 1).read(0,
                         [&](const auto& batch, Index row) { table.add(batch, &places[row + 1]); });
  return places;
}

}  // namespace

// Each range is coded by a table of its own. Neighbours then merge in pairs, up a tree.
LevelTable code_labels(Context context, const std::vector<LabelChunk>& chunks,
                       std::int32_t* codes) {
  const Ranges ranges(chunks, context.team.size());
  const double cost = kProbeCost * static_cast<double>(ranges.total);
  std::vector<LevelTable> tables(ranges.count);
  context.team.run(ranges.count, cost, [&](Index range, int) {
    LevelTable table;  // not in `tables`, where it would share cache lines
    ranges.read(range, [&](const auto& batch, Index row) { table.add(batch, codes + row); });
    tables[range] = std::move(table);
  });
  if (ranges.count == 1) return std::move(tables[0]);
  std::vector<std::vector<std::int32_t>> places(ranges.count);
  for (Index step = 1; step < ranges.count; step *= 2) {
    context.team.run(ceil_div(ranges.count - step, 2 * step), cost, [&](Index pair, int) {
      const Index left = 2 * step * pair, right = left + step;
      places[right] = merge(tables[left], tables[right]);
      tables[right] = LevelTable();
    });
  }
  // A range merged into the one whose number lacks its lowest bit.
  for (Index range = 1; range < ranges.count; ++range) {
    if (const Index into = range & (range - 1)) {
      for (std::int32_t& place : places[range]) place = places[into][place + 1];
    }
  }
  context.team.run(2 * (ranges.count - 1), cost_of(ranges.total), [&](Index half, int) {
    const Index range = 1 + half / 2, start = ranges.start(range);
    const Index size = ranges.start(range + 1) - start;
    std::int32_t* const first = codes + start + size * (half % 2) / 2;
    std::transform(first, codes + start + size * (half % 2 + 1) / 2, first,
                   [place = places[range].data() + 1](std::int32_t code) { return place[code]; });
  });
  return std::move(tables[0]);
}

void find_labels(Context context, const LevelTable& levels, const std::vector<LabelChunk>& chunks,
                 std::int32_t* codes) {
  const Ranges ranges(chunks, context.team.size());
  context.team.run(
      ranges.count, kProbeCost * static_cast<double>(ranges.total), [&](Index range, int) {
        ranges.read(range, [&](const auto& batch, Index row) { levels.find(batch, codes + row); });
      });
}

Extremes narrow_integers(Context context, const Index* values, Index count, std::int32_t* out) {
  constexpr Extremes kNone{std::numeric_limits<Index>::max(), std::numeric_limits<Index>::min()};
  std::vector<Extremes> found(ceil_div(count, kChunkLabels));
  context.team.run(ceil_div(count, kChunkLabels), cost_of(2 * count), [&](Index chunk, int) {
    Extremes of_chunk = kNone;
    for (Index i = chunk * kChunkLabels, end = lesser(i + kChunkLabels, count); i < end; ++i) {
      const Index value = values[i];
      of_chunk = {std::min(of_chunk.least, value), std::max(of_chunk.most, value)};
      out[i] = static_cast<std::int32_t>(value);
    }
    found[chunk] = of_chunk;
  });
  Extremes all = kNone;
  for (const Extremes of_chunk : found)
    all = {std::min(all.least, of_chunk.least), std::max(all.most, of_chunk.most)};
  return all;
}

}  // namespace gramfit
