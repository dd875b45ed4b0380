// The rows of a problem, and how a pass walks through them: in chunks, one to a task, and within
// a chunk in strips that stay in cache. Both sizes depend on the shape alone.
#pragma once

#include <vector>

#include "core/base/matrix.hpp"

namespace gramfit {

struct Rows {
  Table x;
  Table y;
  Table weights;  // one column, or none

  Index count() const { return x.rows; }
  Index cols() const { return x.cols + y.cols; }
  bool weighted() const { return weights.cols > 0; }
};

inline Rows rows_of(const Table& x) { return {x, Table{}, Table{}}; }

Index size_of(Dtype dtype);

struct Walk {
  // Strips of `width` packed columns, of about `strip_bytes` each.
  Walk(Index rows, Index width, Index strip_bytes, Index least_strip = 32,
       Index most_strip = kMaxPackedRows);

  // Calls visit(row, count) for each strip of a chunk.
  template <class Visit>
  void each_strip(Index index, Visit visit) const {
    const Index end = lesser(rows, (index + 1) * chunk);
    for (Index row = index * chunk; row < end; row += strip) visit(row, lesser(strip, end - row));
  }

  // For a pass whose chunks are costly to merge.
  void lengthen_chunks(Index least_rows);

  Index rows;
  Index strip;
  Index chunk;
  Index chunks;
};

// For a pass over `x` that does little with each number, so that memory sets its pace.
Walk light_walk(const Table& x, Index rows, Index width);

// Lists the memory of some rows, for a kernel to fetch while it works on the rows before them.
class PrefetchList {
 public:
  Lookahead ahead(const Rows& rows, Index row, Index count);

 private:
  void add(const Table& table, Index row, Index count);

  std::vector<Span> spans_;
};

// Gives rows their weights as a pass reaches them, so that the two share one reading. It serves one
// thread.
class Weigher {
 public:
  virtual ~Weigher() = default;

  // Fills a strip's column with the roots of its weights, then zeros, and adds to `totals`.
  virtual void roots(Index row, Index count, Strip root, WeightTotals* totals) = 0;
};

// Packs strips of [x | y | root]: each value less its origin, times the root of its row's weight.
class StripPacker {
 public:
  StripPacker(const Kernels& kernels, const Rows& rows, const double* origin, Index most_rows);

  // A weigher stands in for the rows' own weights.
  Strip pack(Index row, Index count, WeightTotals* totals, Weigher* weigher = nullptr);
  Lookahead ahead(Index row, Index count) { return upcoming_.ahead(rows_, row, count); }

 private:
  const Kernels& kernels_;
  Rows rows_;
  const double* origin_;
  OwnedMatrix storage_;
  Index ones_ = 0;  // how many the root column holds, when there are no weights
  PrefetchList upcoming_;
};

}  // namespace gramfit
