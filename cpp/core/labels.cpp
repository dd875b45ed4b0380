#include "core/labels.hpp"

#include <algorithm>
#include <stdexcept>

namespace gramfit {
namespace {

constexpr Index kChunkLabels = 1 << 16;
constexpr Index kBatch = 256;
// A collision is slow, so a table that is small enough to stay in cache is kept emptier.
constexpr std::size_t kFewSlots = 1 << 16;
constexpr double kProbeCost = 3;

std::uint64_t hash_of(Index label) {
  auto hash = static_cast<std::uint64_t>(label);
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
}

}  // namespace

std::size_t LevelTable::slot_of(Index label) const {
  std::size_t at = hash_of(label) >> shift_;
  while (slots_[at] && levels[slots_[at]] != label) at = (at + 1) & (slots_.size() - 1);
  return at;
}

Index LevelTable::insert(Index label) {
  std::uint32_t& slot = slots_[slot_of(label)];
  if (slot) return slot;
  const std::size_t number = levels.size();
  if (number == UINT32_MAX) throw std::length_error("there are too many distinct labels");
  slot = static_cast<std::uint32_t>(number);
  levels.push_back(label);
  if (slots_.size() < (slots_.size() < kFewSlots ? 6 : 2) * number) {
    slots_.assign(std::size_t{1} << (64 - --shift_), 0);
    for (std::uint32_t i = 1; i <= number; ++i) slots_[slot_of(levels[i])] = i;
  }
  return static_cast<Index>(number);
}

// Most labels are in their first slot. Listing the others keeps them from being mispredicted
// branches, and lets many slots be fetched at once.
void LevelTable::number(const Index* labels, Index count, Index* out) {
  for (const Index* end = labels + count; labels < end; labels += count, out += count) {
    count = lesser(kBatch, end - labels);
    const std::uint32_t* slots = slots_.data();
    const Index* known = levels.data();
    const int shift = shift_;
    for (Index i = 0; i < count; ++i) out[i] = slots[hash_of(labels[i]) >> shift];
    Index others[kBatch], listed = 0;
    for (Index i = 0; i < count; ++i) {
      others[listed] = i;
      listed += !out[i] | (known[out[i]] != labels[i]);
    }
    std::for_each(others, others + listed, [&](Index i) { out[i] = insert(labels[i]); });
  }
}

LabelCoder::LabelCoder(Context context, const Index* labels, Index count, Index* codes)
    : count_(count),
      codes_(codes),
      tables_(context.team.size()),
      workers_(ceil_div(count, kChunkLabels)) {
  const double cost = kProbeCost * static_cast<double>(count);
  context.team.run(ceil_div(count, kChunkLabels), cost, [&](Index chunk, int worker) {
    const Index first = chunk * kChunkLabels;
    workers_[chunk] = worker;
    tables_[worker].number(labels + first, lesser(kChunkLabels, count - first), codes + first);
  });
}

std::vector<Index> LabelCoder::found() const {
  std::vector<Index> all;
  for (const LevelTable& table : tables_) {
    all.insert(all.end(), table.levels.begin() + 1, table.levels.end());
  }
  return all;
}

void LabelCoder::finish(Context context, const Index* levels, Index level_count) const {
  const auto threads = static_cast<Index>(tables_.size());
  std::vector<std::vector<Index>> places(threads);
  const double cost = kProbeCost * static_cast<double>(threads * level_count);
  context.team.run(threads, cost, [&](Index own, int) {
    const LevelTable& table = tables_[own];
    if (table.levels.size() == 1) return;
    places[own].assign(table.levels.size(), -1);
    for (Index at = 0; at < level_count; ++at) places[own][table.find(levels[at])] = at;
  });
  context.team.run(ceil_div(count_, kChunkLabels), cost_of(2 * count_), [&](Index chunk, int) {
    const Index* place = places[workers_[chunk]].data();
    Index* const first = codes_ + chunk * kChunkLabels;
    std::transform(first, codes_ + lesser((chunk + 1) * kChunkLabels, count_), first,
                   [=](Index number) { return place[number]; });
  });
}

}  // namespace gramfit
