// The only code that knows how a mixed table is stored. It reads a chunk of rows into two forms:
// strips of the dense columns, and a list of the other entries, row by row.
//
// Shifting a column would fill it. So a sparse column joins the dense ones if it is mostly filled
// already, and for the others a pass takes the origin off its sums. See "Sparse columns" in
// docs/derivations.md.
#pragma once

#include <stdexcept>

#include "core/base/codes.hpp"
#include "core/mixed/mixed.hpp"

namespace gramfit {

[[noreturn]] inline void malformed() { throw std::invalid_argument("x has malformed indices"); }

// Where the entries of `count` rows of CSR, or columns of CSC, start and end.
inline std::pair<Index, Index> range_of(const Compressed& sparse, Index line, Index count = 1) {
  const auto start = [&](Index at) -> Index {
    return sparse.wide ? static_cast<const std::int64_t*>(sparse.starts)[at]
                       : static_cast<const std::int32_t*>(sparse.starts)[at];
  };
  const Index begin = start(line), end = start(line + count);
  if (begin < 0 || end < begin || end > sparse.stored) malformed();
  return {begin, end};
}

// Fetches the entries that come some way after those from `at` to `end`, whether or not there are
// any. The CPU's own prefetcher falls behind loops that scatter.
template <class Integer>
inline __attribute__((always_inline)) void fetch_after(const Compressed& sparse, Index at,
                                                       Index end) {
  constexpr Index kAhead = 512;
  const auto fetch = [](const void* base, Index bytes) __attribute__((always_inline)) {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(base) + bytes), 0,
                       2);
  };
  for (; at < end; at += 8) {
    fetch(sparse.indices, (at + kAhead) * Index{sizeof(Integer)});
    fetch(sparse.values.data, (at + kAhead) * sparse.values.stride);
  }
}

// index - first, which for a wild index wraps around.
inline Index past(Index index, Index first) {
  return static_cast<Index>(static_cast<std::uint64_t>(index) - static_cast<std::uint64_t>(first));
}

// For a table with no CSR or CSC: the one entry that each row has in each part of indicators.
struct Levels {
  Index count = 0;                    // of rows, and the stride from one part to the next
  std::vector<std::int32_t> columns;  // -1 for none
  std::vector<double> values;
  bool ones = false;  // then `values` is not filled

  double value(Index at) const { return ones ? 1 : values[at]; }
};

struct MixedPlan {
  // A sparse column with no origin to take off need not join the dense ones. If the caller names
  // those that must, a pass that is `slow_on_entries` adds those that the first chunk fills.
  MixedPlan(Context context, const MixedRows& rows, const double* origin,
            bool slow_on_entries = false);

  Index dense_cols() const { return static_cast<Index>(dense.size()); }
  // Of a strip: the dense columns, y, and the rows' factors.
  Index strip_cols() const { return dense_cols() + rows.y.cols + 1; }
  Index chunks() const { return ceil_div(rows.count, chunk); }
  double cost(Index operations) const { return cost_of(rows.count * row_size * 4, operations); }

  const MixedRows& rows;
  std::vector<Index> dense;         // the columns of the dense parts, then the full ones
  std::vector<std::int32_t> slots;  // each column's place among the full ones, or -1
  Index full = 0;
  // If there is no CSR or CSC, a chunk can be read as Levels. These are then the parts of
  // indicators: each one's first column, and its width.
  std::optional<std::vector<std::pair<Index, Index>>> coded{std::in_place};
  bool ones = true;           // no indicator has a value
  std::vector<double> shift;  // the origin of the dense columns and y
  std::vector<double> rest;   // that of each column, or zero if it is dense
  Index row_size = 1;         // about how many numbers a row stores
  Index strip = 0;
  Index chunk = 0;
};

// One thread's scratch space. Each row is multiplied by a factor, and is zero if that is.
class MixedChunk {
  template <class Integer, class Value>
  auto in_place(const Part& part) const {
    return
        [factors = factors.data(), starts = static_cast<const Integer*>(part.sparse.starts) + first,
         sparse = part.sparse, width = part.cols](Index row) __attribute__((always_inline)) {
          const Index begin = starts[row], end = starts[row + 1];
          if (begin < 0 || end < begin || end > sparse.stored) malformed();
          const Index stop = factors[row] == 0 ? begin : end;
          fetch_after<Integer>(sparse, begin, stop);
          return [indices = static_cast<const Integer*>(sparse.indices), left = sparse.first, width,
                  values = Column{sparse.values.data, sizeof(Value), sparse.values.dtype}, begin,
                  stop](auto take) __attribute__((always_inline)) {
#pragma GCC unroll 2
            for (Index at = begin; at < stop; ++at) {
              const Index j = past(indices[at], left);
              if (__builtin_expect(within(j, width), 1)) take(read_as<Value>(values, at), j);
            }
          };
        };
  }

 public:
  enum class Factor { root, presence };
  // Sorted rows have no column twice.
  enum class Order { any, sorted };

  explicit MixedChunk(const Kernels& kernels, const MixedPlan& plan);

  // Reads the weights of a chunk that starts at `first`, and makes factors of them.
  WeightTotals weigh(Index first, Index most, Factor factor);
  // Then reads the entries, under those factors or others.
  void read(Order order);

  void read(Levels& levels);
  // Or calls visit(each, owed), where each(row)(take) calls take(value, column) for a row's
  // entries. They are read in place if they can be, and then `owed` has the factors that they still
  // lack.
  template <class Visit>
  void read_lazily(Visit visit) {
    const Part& part = plan_.rows.parts.front();
    const auto visit_as = [&](auto value) {
      part.sparse.wide ? visit(in_place<std::int64_t, decltype(value)>(part), factors.data())
                       : visit(in_place<std::int32_t, decltype(value)>(part), factors.data());
    };
    if (plan_.rows.parts.size() == 1 && part.kind == Part::Kind::csr && !plan_.full) {
      const Column values = part.sparse.values;
      if (values.dtype == Dtype::f64 && values.stride == 8) return visit_as(double{});
      if (values.dtype == Dtype::f32 && values.stride == 4) return visit_as(float{});
    }
    read(Order::any);
    visit([this](Index row) { return [this, row](auto take) { this->each_entry(row, take); }; },
          static_cast<const double*>(nullptr));
  }

  // Calls visit(row, count, strip) for each strip, where `row` counts from the chunk's start.
  template <class Visit>
  void each_strip(bool shifted, Visit visit) {
    for (Index row = 0; row < count; row += plan_.strip) {
      const Index length = lesser(plan_.strip, count - row);
      visit(row, length, pack(row, length, shifted));
    }
  }

  template <class Take>
  void each_entry(Index row, Take take) const {
    for (const Entry *entry = begin(row), *stop = end(row); entry < stop; ++entry) {
      take(entry->value, entry->column);
    }
  }

  EntryRows entry_rows(Index row, Index length) const {
    return {entries.data(), &starts_[row], &ends_[row], length};
  }
  const Entry* begin(Index row) const { return entries.data() + starts_[row]; }
  const Entry* end(Index row) const { return entries.data() + ends_[row]; }

  Index first = 0;
  Index count = 0;
  const Buffer weights;  // both are padded with zeros
  const Buffer factors;
  std::vector<Entry> entries;

 private:
  Strip pack(Index row, Index length, bool shifted);
  void make_room();
  bool read_ones(Levels& levels) const;
  void put(Index row, Index column, double value);
  template <class Take>
  void read_indicators(const Part& part, Index offset, Take take);
  template <class Integer, class Read>
  void read_rows(const Part& part, Index offset, Order order, Read value);
  template <class Integer, class Read>
  void read_columns(const Part& part, Index offset, Read value);

  const Kernels& kernels_;
  const MixedPlan& plan_;
  std::vector<Index> starts_, ends_;
  const Buffer values_, full_;
  const OwnedMatrix strip_;
};

// Runs visit(chunk, worker) on each chunk, once it is weighed for presence.
void each_chunk(Context context, const MixedPlan& plan, double cost,
                const std::function<void(MixedChunk&, int)>& visit);

}  // namespace gramfit
