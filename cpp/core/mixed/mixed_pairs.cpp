// With indicators alone, a task takes two parts and fills the table of their levels. Otherwise the
// entries, or the products of short rows, are listed by column, and a task sums a few rows of the
// output, each in L1.
#include "core/mixed/mixed_pairs.hpp"

#include <numeric>
#include <utility>

namespace gramfit {
namespace {

constexpr Index kBands = 128;
constexpr Index kVisitsAhead = 10;
// For rows this short, writing the products out costs less than coming back to the row.
constexpr Index kProductsPerVisit = 4;
constexpr Index kBatch = 256;
constexpr Index kLengths = 32;
constexpr Index kCountedAtOnce = 128;
constexpr Index kCellsPerRow = 16;
constexpr Index kFoldRows = 64;
// A load may have to wait until each earlier store knows its address. So scattered stores come in
// groups, after the loads that find their places.
constexpr Index kGroup = 4;

bool counts(const MixedPlan& plan) {
  return plan.ones && !plan.rows.weights.cols && plan.rows.count <= UINT32_MAX;
}

}  // namespace

void KeptChunk::list(MixedChunk& chunk, Index columns) {
  const Entry* base = chunk.entries.data();
  Index later = 0, products = 0;
  for (Index i = 0; i < chunk.count; ++i) {
    const Index earlier = std::max<Index>(chunk.end(i) - chunk.begin(i) - 1, 0);
    later += earlier;
    products += earlier * (earlier + 1) / 2;
  }
  multiplied = products <= lesser(kProductsPerVisit * later, UINT32_MAX);
  starts.assign(columns + 2, 0);
  std::uint32_t* places = starts.data();
  // Calls visit(begin, at) for each entry but the first of its row.
  const auto each_later = [&](auto visit) {
    for (Index i = 0; i < chunk.count; ++i) {
      const auto begin = static_cast<std::uint32_t>(chunk.begin(i) - base);
      const auto end = static_cast<std::uint32_t>(chunk.end(i) - base);
      for (std::uint32_t at = begin + 1; at < end; ++at) visit(begin, at);
    }
  };
  // A counting sort. The list is fetched in order while counting, since it is written at random.
  const auto sort_into = [&](auto& listed, Index size, auto length, auto write) {
    listed.resize(std::max<std::size_t>(listed.size(), size));
    auto *const first = listed.data(), *next = first;
    each_later([&](std::uint32_t begin, std::uint32_t at) {
      places[base[at].column + 2] += length(at - begin);
      __builtin_prefetch(next += length(at - begin), 1, 2);
    });
    std::partial_sum(places, places + columns + 2, places);
    each_later([&](std::uint32_t begin, std::uint32_t at) {
      std::uint32_t& start = places[base[at].column + 1];
      write(first + std::exchange(start, start + length(at - begin)), begin, at);
    });
  };
  if (multiplied) {
    return sort_into(
        entries, products, [](std::uint32_t earlier) { return earlier; },
        [=](Entry* to, std::uint32_t other, std::uint32_t at) {
          for (const double value = base[at].value; other < at; ++other) {
            *to++ = {value * base[other].value, base[other].column};
          }
        });
  }
  sort_into(
      visits, later, [](std::uint32_t) { return 1u; },
      [](Visit* to, std::uint32_t begin, std::uint32_t at) { *to = {begin, at}; });
  entries.swap(chunk.entries);
}

Pairs::Pairs(Context context, const MixedPlan& plan, Matrix cross, bool second)
    : context_(context),
      plan_(plan),
      d_(plan.rows.features),
      band_(ceil_div(d_ + 1, kBands)),
      cross_(cross),
      sums_(second ? Matrix{cross[d_ - 1] + d_, d_, d_, -cross.stride - 1} : cross),
      counted_(counts(plan)),
      scratches_(context.team) {
  for (Index later = plan.coded ? static_cast<Index>(plan.coded->size()) : 0; later-- > 0;) {
    for (Index earlier = later; earlier-- > 0;) tables_.push_back({later, earlier, {}});
  }
}

// `scratch` is two rows of zeros.
void Pairs::add_column(const KeptChunk* slab, Index count, Index j, Matrix scratch) const {
  // Ending a run costs j, and the bound on rounding grows with the width too.
  const Index longest = std::max(kEntryRun, j / 2), batch = lesser(longest, kBatch);
  double *run = scratch[0], *out = sums_[j];
  const auto move_sums = [&](double* from, double* to) {
    context_.kernels.axpy(1, from, to, j);
    std::fill_n(from, j, 0.0);
  };
  // Listing a batch of visits first lets each be fetched well before its turn. It is sorted by
  // length, since a loop that is as long as the last one ends with no mispredicted branch.
  struct Row {
    const Entry* begin;
    Index length;
  } found[kBatch], rows[kBatch];
  Index listed = 0, terms = 0, fetched = 0;
  bool several = false;
  const auto count_terms = [&](Index more) {
    if ((terms += more) < longest) return;
    move_sums(run, scratch[1]);
    terms = 0;
    several = true;
  };
  // Unless it is inlined, GCC drops a function that only prefetches.
  const auto fetch = [&](Index i) __attribute__((always_inline)) {
    const char* first = reinterpret_cast<const char*>(rows[i].begin);
    const char* last = reinterpret_cast<const char*>(rows[i].begin + rows[i].length) + 7;
    for (int line = 0; line < 3; ++line) __builtin_prefetch(std::min(first + 64 * line, last));
    __builtin_prefetch(last);
  };
  const auto fetch_out = [&](Index step) __attribute__((always_inline)) {
    __builtin_prefetch(out + lesser(fetched += step, j), 1, 2);
  };
  const auto add_listed = [&] {
    std::int32_t places[kLengths + 1] = {};
    for (Index i = 0; i < listed; ++i) ++places[lesser(found[i].length, kLengths - 1) + 1];
    std::partial_sum(places, places + kLengths, places);
    for (Index i = 0; i < listed; ++i)
      rows[places[lesser(found[i].length, kLengths - 1)]++] = found[i];
    for (Index i = 0; i < lesser(listed, kVisitsAhead); ++i) fetch(i);
    for (Index i = 0; i < listed; ++i) {
      fetch(lesser(i + kVisitsAhead, listed - 1));
      fetch_out(6);
      fetch_out(6);
      const Entry *other = rows[i].begin, *last_entry = other + rows[i].length;
      const double value = last_entry->value;
      // A row has no column twice, so two sums can be loaded before either is stored.
      for (; other + 1 < last_entry; other += 2) {
        double &a = run[other[0].column], &b = run[other[1].column];
        const double first = a + value * other[0].value, second = b + value * other[1].value;
        a = first;
        b = second;
      }
      if (other < last_entry) run[other->column] += value * other->value;
    }
    count_terms(std::exchange(listed, 0));
  };
  for (const KeptChunk* chunk = slab; chunk < slab + count; ++chunk) {
    const Entry* entries = chunk->entries.data();
    const Index first = chunk->starts[j], last = chunk->starts[j + 1];
    // Columns are taken in falling order, so the next one's list lies just before this one's.
    if (chunk->multiplied) {
      for (Index at = first; at < last;) {
        const Index size = lesser(kEntryRun, last - at);
        for (const Index end = at + size; at < end; ++at) {
          __builtin_prefetch(entries + std::max<Index>(at - (last - first), 0), 0, 2);
          fetch_out(8);
          run[entries[at].column] += entries[at].value;
        }
        count_terms(size);
      }
      continue;
    }
    const KeptChunk::Visit* visits = chunk->visits.data();
    for (Index at = first - 8; at >= std::max<Index>(first - 32, 0); at -= 8) {
      __builtin_prefetch(visits + at, 0, 2);
    }
    for (Index at = first; at < last; ++at) {
      found[listed++] = {entries + visits[at].begin, visits[at].at - visits[at].begin};
      if (listed == batch) add_listed();
    }
  }
  add_listed();
  if (several) move_sums(scratch[1], run);
  if (several || terms) move_sums(run, out);
}

// One cell may get most of the terms, so what rounding takes from it is kept in its mirror image.
void Pairs::add_table(const KeptChunk* slab, Index count, const PairTable& table) const {
  const Index later = table.later, earlier = table.earlier;
  const Matrix cross = cross_;
  for (const KeptChunk* kept = slab; kept < slab + count; ++kept) {
    const Levels* chunk = &kept->levels;
    const Index n = chunk->count;
    const std::int32_t *a = &chunk->columns[later * n], *b = &chunk->columns[earlier * n];
    for (Index i = 0; i < n; ++i) {
      if ((a[i] | b[i]) < 0) continue;
      const double term = chunk->value(later * n + i) * chunk->value(earlier * n + i);
      const double old = cross[a[i]][b[i]], sum = old + term, added = sum - old;
      cross[a[i]][b[i]] = sum;
      cross[b[i]][a[i]] += (old - (sum - added)) + (term - added);
    }
  }
}

void Pairs::count_table(const KeptChunk* slab, Index count, PairTable& table) const {
  const auto [top, height] = (*plan_.coded)[table.later];
  const auto [left, width] = (*plan_.coded)[table.earlier];
  table.counts.resize((height + 1) * (width + 1));
  std::uint32_t* counts = table.counts.data();
  // Lines come several times sooner in order than at random.
  const Index cells = (height + 1) * (width + 1);
  for (Index at = 0; at < cells && cells <= kCellsPerRow * count * plan_.chunk; at += 16) {
    __builtin_prefetch(counts + at, 1, 2);
  }
  const auto first_row = static_cast<std::int32_t>(top),
             first_col = static_cast<std::int32_t>(left);
  const auto last_row = static_cast<std::uint32_t>(height);
  const auto last_col = static_cast<std::uint32_t>(width);
  for (const KeptChunk* kept = slab; kept < slab + count; ++kept) {
    const Levels* chunk = &kept->levels;
    const Index n = chunk->count;
    const std::int32_t* a = &chunk->columns[table.later * n];
    const std::int32_t* b = &chunk->columns[table.earlier * n];
    for (Index done = 0; done < n; done += kCountedAtOnce) {
      // In 32 bits, which the compiler can put in vectors.
      std::uint32_t rows[kCountedAtOnce], cols[kCountedAtOnce];
      const Index size = lesser(kCountedAtOnce, n - done);
      for (Index i = 0; i < size; ++i) {
        rows[i] = a[done + i] < 0 ? last_row : a[done + i] - first_row;
        cols[i] = b[done + i] < 0 ? last_col : b[done + i] - first_col;
      }
      std::size_t places[kCountedAtOnce];
      for (Index i = 0; i < size; ++i) places[i] = std::size_t{rows[i]} * (last_col + 1) + cols[i];
      Index i = 0;
      for (; i + kGroup <= size; i += kGroup) {
        const std::size_t group[] = {places[i], places[i + 1], places[i + 2], places[i + 3]};
        for (const std::size_t place : group) ++counts[place];
      }
      for (; i < size; ++i) ++counts[places[i]];
    }
  }
}

bool Pairs::allow_two(const MixedPlan& plan) {
  return plan.rows.features && (!plan.coded || counts(plan));
}

Index Pairs::tasks() const {
  return plan_.coded ? static_cast<Index>(tables_.size()) : ceil_div(d_, band_);
}

void Pairs::add(const KeptChunk* slab, Index count, Index task, int worker) {
  if (plan_.coded) {
    return counted_ ? count_table(slab, count, tables_[task])
                    : add_table(slab, count, tables_[task]);
  }
  for (Index j = d_ - 1 - task * band_; j >= std::max<Index>(d_ - (task + 1) * band_, 0); --j) {
    add_column(slab, count, j, scratches_.get(worker, 2, d_));
  }
}

void Pairs::finish() const {
  if (!tasks() || (!plan_.coded && sums_.data == cross_.data)) return;
  if (plan_.coded && counted_) {
    return context_.team.run(tasks(), cost_of(d_ * d_), [&](Index task, int) {
      const PairTable& table = tables_[task];
      const auto [top, height] = (*plan_.coded)[table.later];
      const auto [left, width] = (*plan_.coded)[table.earlier];
      for (Index i = 0; i < height && !table.counts.empty(); ++i) {
        for (Index j = 0; j < width; ++j)
          cross_[top + i][left + j] += table.counts[i * (width + 1) + j];
      }
    });
  }
  context_.team.run(ceil_div(d_, kFoldRows), cost_of(d_ * d_), [&](Index block, int) {
    const Index top = block * kFoldRows, bottom = lesser(d_, top + kFoldRows);
    for (Index i = top; !plan_.coded && i < bottom; ++i) {
      context_.kernels.axpy(1, sums_[i], cross_[i], i);
    }
    for (Index j = 0; plan_.coded && j < bottom; ++j) {
      for (Index i = std::max(top, j + 1); i < bottom; ++i) cross_[i][j] += cross_[j][i];
    }
  });
}

}  // namespace gramfit
