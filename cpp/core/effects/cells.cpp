#include "core/effects/cells.hpp"

#include <atomic>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>

namespace gramfit {
namespace {

// Rows are dealt into parts by ranges of their first code. A part is then sorted in cache.
constexpr Index kPartRows = 1 << 14;
constexpr Index kMostParts = 256;
constexpr Index kChunkRows = 1 << 17;
constexpr double kRowCost = 5;

// Calls visit(row, weight, lone) for each row of a chunk that is present.
template <class Visit>
void each_row(const Kernels& kernels, Index rows, const Table& weights, const Table& lone,
              Index chunk, Visit visit) {
  const OwnedMatrix packed(2, kMaxPackedRows);
  packed.fill(1);
  const Index end = lesser(rows, (chunk + 1) * kChunkRows);
  const double *weight = packed[0], *flags = packed[1];
  for (Index row = chunk * kChunkRows; row < end; row += kMaxPackedRows) {
    const Index count = lesser(kMaxPackedRows, end - row);
    const Strip strip = packed.strip(round_up(count, kernels.strip_step));
    kernels.pack_strip(weights, row, count, nullptr, nullptr, columns_of(strip, 0, weights.cols));
    kernels.pack_strip(lone, row, count, nullptr, nullptr, columns_of(strip, 1, lone.cols));
    for (Index i = 0; i < count; ++i) {
      if (weight[i] != 0) visit(row + i, weight[i], flags[i] != 0);
    }
  }
}

// Calls visit(cell) for all. Distant ones take turns, since a sum by level would make each cell of
// a sorted run wait for the one before.
template <class Visit>
void interleaved(Index count, Visit visit) {
  constexpr Index kTurns = 4;
  const Index part = count / kTurns;
  for (Index i = 0; i < part; ++i) {
    for (Index turn = 0; turn < kTurns; ++turn) visit(turn * part + i);
  }
  for (Index cell = kTurns * part; cell < count; ++cell) visit(cell);
}

// Calls body(others) with the number of sets after the first: as a constant, if it is a usual one.
template <class Body>
auto with_others(const Cells& cells, Body body) {
  const auto others = static_cast<Index>(cells.sets.size()) - 1;
  if (others == 1) return body(std::integral_constant<Index, 1>{});
  return others == 2 ? body(std::integral_constant<Index, 2>{}) : body(others);
}

// Merges the cells of one part in place: a counting sort by the first code, then for each of its
// levels a small hash table on the others. If they are `plain`, their weights and flags are all 1
// and are not stored, unless some merge.
class PartMerger {
 public:
  explicit PartMerger(bool plain) : plain_(plain) {}

  template <class Count>
  Index merge(const Cells& cells, Count others, Index first, Index count, Index low, Index levels) {
    sort(cells, others, first, count, low, levels);
    Index combinations = 1, next = first, row = 0;
    for (Index set = 1; set <= others; ++set) {
      combinations = lesser(combinations * cells.sets[set].size, Index{1} << 31);
    }
    slots_.clear();
    for (Index level = 0; level < levels; ++level) {
      // A slot that holds an earlier level's cell counts as empty.
      const Index start = next, end = ends_[level];
      int bits = 10;
      while (Index{1} << bits < 4 * lesser(end - row, combinations)) ++bits;
      const std::size_t mask = (std::size_t{1} << bits) - 1;
      if (slots_.size() <= mask) slots_.resize(mask + 1, -1);
      for (; row < end; ++row) {
        const Code* key = keys_.data() + row * others;
        std::uint64_t hash = 0;
        for (Index j = 0; j < others; ++j) {
          hash = ((hash ^ hash >> 32) + key[j]) * 0x9e3779b97f4a7c15;
        }
        const auto differs = [&](Index cell) {
          Index j = 0;
          while (j < others && cells.sets[j + 1].codes[cell] == key[j]) ++j;
          return j < others;
        };
        std::size_t at = hash >> (64 - bits);
        while (slots_[at] >= start && differs(slots_[at])) at = (at + 1) & mask;
        if (const Index cell = slots_[at]; cell >= start) {
          weights_[cell - first] += weights_[row];
          lone_[cell - first] = false;
          continue;
        }
        cells.sets[0].codes[next] = static_cast<Code>(low + level);
        for (Index j = 0; j < others; ++j) cells.sets[j + 1].codes[next] = key[j];
        weights_[next - first] = weights_[row];
        lone_[next - first] = lone_[row];
        slots_[at] = next++;
      }
    }
    if (plain_ && next - first == count) return count;
    std::copy_n(weights_.data(), next - first, cells.weights + first);
    std::copy_n(lone_.data(), next - first, cells.lone + first);
    return next - first;
  }

 private:
  template <class Count>
  void sort(const Cells& cells, Count others, Index first, Index count, Index low, Index levels) {
    const Code* codes = cells.sets[0].codes;
    ends_.assign(levels + 1, 0);
    keys_.resize(count * others);
    weights_.assign(count, 1);
    lone_.assign(count, true);
    for (Index i = first; i < first + count; ++i) ++ends_[codes[i] - low + 1];
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    for (Index i = first; i < first + count; ++i) {
      const Index at = ends_[codes[i] - low]++;
      for (Index j = 0; j < others; ++j) keys_[at * others + j] = cells.sets[j + 1].codes[i];
      if (plain_) continue;
      weights_[at] = cells.weights[i];
      lone_[at] = cells.lone[i];
    }
  }

  bool plain_;
  std::vector<Index> ends_, slots_;
  std::vector<Code> keys_;
  std::vector<double> weights_;
  std::vector<std::int16_t> lone_;  // a char could alias the rest
};

}  // namespace

Index merge_cells(Context context, const std::vector<LevelSet>& sets, const Table& weights,
                  const Table& lone, const Cells& out) {
  const LevelSet head = sets[0];
  const Index size = head.size, chunks = ceil_div(out.count, kChunkRows);
  int shift = 0;
  while (size >> shift > lesser(out.count / kPartRows, kMostParts)) ++shift;
  const Index parts = (size >> shift) + 1;
  const double cost = kRowCost * static_cast<double>(out.count);
  const bool plain = !weights.cols && !lone.cols;

  // The rows that a chunk gives to a part start at starts[part * chunks + chunk].
  std::vector<Index> starts(parts * chunks + 1);
  context.team.run(chunks, cost, [&](Index chunk, int) {
    std::vector<Index> counts(parts);
    each_row(context.kernels, out.count, weights, Table{}, chunk,
             [&, head, shift](Index row, double, bool) { ++counts[level_of(head, row) >> shift]; });
    for (Index part = 0; part < parts; ++part) starts[part * chunks + chunk + 1] = counts[part];
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  context.team.run(chunks, cost, [&](Index chunk, int) {
    std::vector<Index> next(parts), end(parts);
    for (Index part = 0; part < parts; ++part) {
      next[part] = starts[part * chunks + chunk];
      end[part] = starts[part * chunks + chunk + 1];
    }
    with_others(out, [&](auto others) {
      each_row(context.kernels, out.count, weights, lone, chunk,
               [&, head, plain, shift](Index row, double weight, bool alone) {
                 const Index code = level_of(head, row),
                             at = checked(next[code >> shift]++, end[code >> shift]);
                 out.sets[0].codes[at] = static_cast<Code>(code);
                 for (Index j = 1; j <= others; ++j) {
                   out.sets[j].codes[at] =
                       static_cast<Code>(checked(sets[j].codes[row], sets[j].size));
                 }
                 if (plain) return;
                 out.weights[at] = weight;
                 out.lone[at] = alone;
               });
    });
    if (next != end) throw std::invalid_argument("the rows changed while they were read");
  });

  std::vector<Index> counts(parts);
  PerWorker<PartMerger> mergers(context.team);
  context.team.run(parts, 2 * cost, [&](Index part, int worker) {
    const Index first = starts[part * chunks], count = starts[(part + 1) * chunks] - first;
    const Index low = part << shift, levels = lesser(Index{1} << shift, size - low);
    counts[part] = with_others(out, [&](auto others) {
      return mergers.get(worker, plain).merge(out, others, first, count, low, levels);
    });
  });
  const Index total = std::accumulate(counts.begin(), counts.end(), Index{0});
  if (total == starts.back()) return total;
  for (Index part = 0; plain && part < parts; ++part) {
    const Index first = starts[part * chunks];
    if (first + counts[part] < starts[(part + 1) * chunks]) continue;
    std::fill_n(out.weights + first, counts[part], 1.0);
    std::fill_n(out.lone + first, counts[part], true);
  }
  const auto close_gaps = [&](auto* values) {
    for (Index part = 0, next = 0; part < parts; next += counts[part++]) {
      if (!counts[part]) continue;
      std::memmove(values + next, values + starts[part * chunks], counts[part] * sizeof(*values));
    }
  };
  context.team.run(static_cast<Index>(sets.size()) + 2, cost, [&](Index column, int) {
    if (column == 0) return close_gaps(out.weights);
    column == 1 ? close_gaps(out.lone) : close_gaps(out.sets[column - 2].codes);
  });
  return total;
}

void peel_singletons(Context context, const std::vector<LevelSet>& sets, Index count,
                     CellWeights weights, const bool* lone, bool* kept, double* totals) {
  const auto each_set = [&](auto visit) {
    const auto number = static_cast<Index>(sets.size());
    context.team.run(number, cost_of(2 * number * count), [&](Index j, int) { visit(sets[j]); });
  };
  // A cell counts for 1 if it is lone, else for 2. So a level with the count 1 is a singleton.
  const auto* flags = reinterpret_cast<const unsigned char*>(lone);
  std::vector<Index> counts(levels_in(sets));
  each_set([&](const LevelSet set) {
    Index* const by_level = counts.data();
    interleaved(
        count, [=](Index cell) { by_level[level_of(set, cell)] += !flags || flags[cell] ? 1 : 2; });
  });
  std::fill_n(kept, count, true);
  if (std::find(counts.begin(), counts.end(), 1) != counts.end()) {
    // The XOR of the cells that a level has left, which is its last cell when that time comes.
    std::vector<Index> last(counts.size()), due;
    each_set([&](const LevelSet set) {
      for (Index cell = 0; cell < count; ++cell) last[level_of(set, cell)] ^= cell;
    });
    in_turn(context.team, levels_in(sets), [&](Index start) {
      for (due.push_back(start); !due.empty();) {
        const Index level = due.back(), cell = last[level];
        due.pop_back();
        if (counts[level] != 1) continue;
        kept[checked(cell, count)] = false;
        for (const LevelSet& set : sets) {
          const Index at = level_of(set, cell);
          last[at] ^= cell;
          if (--counts[at] == 1) due.push_back(at);
        }
      }
    });
  }
  each_set([&](const LevelSet set) {
    const bool counted = !lone && !weights.step;
    for (Index level = set.offset; level < set.offset + set.size; ++level) {
      totals[level] = counted ? static_cast<double>(counts[level]) * weights[0] : 0;
    }
    interleaved(counted ? 0 : count, [=](Index cell) {
      if (kept[cell]) totals[level_of(set, cell)] += weights[cell];
    });
  });
}

void components(Context context, LevelSet a, LevelSet b, Index count, Index* roots) {
  // Only the smaller set has a forest. A level of the larger joins all its cells to its first one.
  const LevelSet few = a.size < b.size ? a : b, many = a.size < b.size ? b : a;
  std::vector<Code> parents(few.size), firsts(many.size, -1);
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](Code level) {
    while (parents[level] != level) level = parents[level] = parents[parents[level]];
    return level;
  };
  constexpr Index kBatch = 1 << 14;
  Index trees = few.size;
  for (Index start = 0; start < count && (trees > 1 || !start); start += kBatch) {
    in_turn(context.team, lesser(kBatch, count - start), [&, few, many, start](Index i) {
      const auto level = static_cast<Code>(checked(few.codes[start + i], few.size));
      Code& first = firsts[checked(many.codes[start + i], many.size)];
      if (first < 0) first = root_of(level);
      if (parents[level] == first) return;
      const Code one = root_of(first), other = root_of(level);
      trees -= one != other;
      first = parents[std::max(one, other)] = std::min(one, other);
    });
  }
  if (trees <= 1) return void(std::fill_n(roots, a.size + b.size, 0));
  std::vector<Index> least(few.size, -1);
  for (Index at = 0; at < a.size + b.size; ++at) {
    const bool is_few = few.offset <= at && at < few.offset + few.size;
    const Code level = is_few ? static_cast<Code>(at - few.offset) : firsts[at - many.offset];
    if (level >= 0 && least[root_of(level)] < 0) least[root_of(level)] = at;
    roots[at] = level < 0 ? at : least[root_of(level)];
  }
}

bool nest_levels(Context context, LevelSet set, const Code* clusters, Index count,
                 Index* enclosing) {
  // Whichever row comes first claims a level, so the answer does not depend on the order.
  std::vector<std::atomic<Index>> claims(set.size);  // 1 + the cluster
  std::atomic<bool> nested{true};
  context.team.run(ceil_div(count, kChunkRows), cost_of(4 * count), [&, set](Index chunk, int) {
    if (!nested) return;
    for (Index row = chunk * kChunkRows, end = lesser(row + kChunkRows, count); row < end; ++row) {
      std::atomic<Index>& claim = claims[level_of(set, row)];
      const Index cluster = 1 + checked(clusters[row], std::numeric_limits<Code>::max());
      Index held = claim.load(std::memory_order_relaxed);
      if (held == cluster || (!held && claim.compare_exchange_strong(held, cluster))) continue;
      if (held != cluster) return nested.store(false);
    }
  });
  for (Index level = 0; level < set.size; ++level) enclosing[level] = claims[level] - 1;
  return nested;
}

}  // namespace gramfit
