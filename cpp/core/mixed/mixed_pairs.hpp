// The products of two different sparse columns, over a slab of chunks at a time. Tasks own parts of
// the output, so no thread needs a d by d matrix of its own.
#pragma once

#include "core/mixed/mixed_chunk.hpp"

namespace gramfit {

// What the products need of one chunk: its Levels if the table has them, or else a list for each
// column, of visits to `entries` or of products with the earlier columns.
struct KeptChunk {
  // An entry, and the start of its row.
  struct Visit {
    std::uint32_t begin, at;
  };

  // Takes the entries of a chunk that has been read.
  void list(MixedChunk& chunk, Index columns);

  Levels levels;
  bool multiplied = false;  // then `entries` holds the products
  std::vector<Entry> entries;
  std::vector<Visit> visits;
  std::vector<std::uint32_t> starts;
};

// The sums of one group of rows.
class Pairs {
 public:
  // `cross` starts as zeros. Its upper triangle is scratch space, which a `second` group sums in.
  Pairs(Context context, const MixedPlan& plan, Matrix cross, bool second);

  // Not if one group needs all of that space.
  static bool allow_two(const MixedPlan& plan);

  Index tasks() const;
  // Adds one task's share of the products of a slab.
  void add(const KeptChunk* slab, Index count, Index task, int worker);
  // Adds them all to the lower triangle of `cross`.
  void finish() const;

 private:
  // Of two parts of indicators. If every term is 1 they are counted, which needs less
  // cache. Its last row and column are for rows with no entry.
  struct PairTable {
    Index later, earlier;
    std::vector<std::uint32_t> counts;
  };

  void add_column(const KeptChunk* slab, Index count, Index j, Matrix scratch) const;
  void add_table(const KeptChunk* slab, Index count, const PairTable& table) const;
  void count_table(const KeptChunk* slab, Index count, PairTable& table) const;

  Context context_;
  const MixedPlan& plan_;
  Index d_, band_;
  Matrix cross_;
  Matrix sums_;  // row j has j entries
  bool counted_;
  std::vector<PairTable> tables_;
  PerWorker<OwnedMatrix> scratches_;
};

}  // namespace gramfit
