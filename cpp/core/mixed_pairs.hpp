// The products of two different sparse columns, over a slab of chunks at a time. Tasks own parts of
// the output, so no thread needs a d by d matrix of its own.
#pragma once

#include "core/mixed_chunk.hpp"

namespace gramfit {

// Equal terms all round the same way, so they are added in runs of about this many.
constexpr Index kRun = 128;

class Pairs {
 public:
  // Adds to the lower triangle of `cross`. The upper one, zeros at first, is scratch space.
  Pairs(Context context, const MixedPlan& plan, Index slab, Matrix cross);

  // Where to read a chunk of the slab to, or null if it is to be read as entries.
  Levels* levels(Index index) { return levels_.empty() ? nullptr : &levels_[index]; }
  // Takes what is needed from a chunk that has been read.
  void keep(Index index, MixedChunk& chunk);
  // Adds the products of the slab's first chunks.
  void add(Index count, double cost);
  void finish();

 private:
  // An entry, and the start of its row.
  struct Visit {
    std::uint32_t begin, at;
  };
  // A list for each column: of visits to `entries`, or of products with the earlier columns.
  struct ByColumn {
    bool multiplied;  // then `entries` holds the products
    std::vector<Entry> entries;
    std::vector<Visit> visits;
    std::vector<std::uint32_t> starts;
  };
  // Of two parts of indicators. If every term is 1 they are counted, which needs less
  // cache. Its last row and column are for rows with no entry.
  struct PairTable {
    Index later, earlier;
    std::vector<std::uint32_t> counts;
  };

  void add_column(Index count, Index j, Matrix scratch) const;
  void add_table(Index count, const PairTable& table) const;
  void count_table(Index count, PairTable& table) const;

  Context context_;
  const MixedPlan& plan_;
  Index d_;
  Matrix cross_;
  bool counted_;
  std::vector<PairTable> tables_;
  std::vector<Levels> levels_;
  std::vector<ByColumn> listed_;
  PerWorker<OwnedMatrix> scratches_;
};

}  // namespace gramfit
