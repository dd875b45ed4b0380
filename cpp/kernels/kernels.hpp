// The table of hot loops that each instruction set fills in. The core knows no CPU: it asks this
// table for loops and block sizes. Each loop's contract stands above its definition.
//
// Two packed forms:
//   strip   a few hundred rows, column by column. Vectors run down the rows, so any number of
//           columns is as efficient as any other. Rows are zero-padded to `strip_step`.
//   panels  groups of `panel_width` columns, row by row. Vectors run across the columns, which
//           needs a third of the cache traffic and wins once a strip outgrows the cache.
// Both hold float64, except that `pack_single` fills panels with twice as many columns of float32.
#pragma once

#include "kernels/lane_jobs.hpp"
#include "kernels/table.hpp"

namespace gramfit {

// The most rows that one call may pack.
constexpr Index kMaxPackedRows = 1024;
// The most columns that `column_gram` takes. Its sweeps grow in number as their square.
constexpr int kMostColumnsInPlace = 10;
// The most rows that `row_gradient` fetches ahead.
constexpr Index kGradientRowsAhead = 128;
// How many rows ahead `scatter_rows` fetches sums. `groups` has that many more entries.
constexpr Index kGroupsAhead = 16;
// The most slopes that the levels of one absorbed set may have.
constexpr Index kMostSlopes = 15;
// Equal terms all round the same way, so sparse products are added in runs of about this many.
constexpr Index kEntryRun = 128;

struct Strip {
  double* data;
  Index stride;  // from one column to the next
  Index rows;    // padding included
  Index cols;
};

struct Panels {
  double* data;
  Index stride;  // from one panel to the next
  Index rows;
  Index cols;
};

// A small matrix whose entries are broadcast one at a time, so any steps will do.
struct Scalars {
  const double* data;
  Index row_step;
  Index column_step;
};

// Memory that the next call will read. Kernels fetch it while they compute.
struct Span {
  const char* data;
  Index bytes;
};
struct Lookahead {
  const Span* spans;
  Index count;
};

struct WeightTotals {
  double sum;
  double log_sum;  // over the positive weights
  double count;    // of the weights that are not zero
};

// Rows [row, row + panels.rows) of a row-major table. `root` and `target` start at that row.
struct RowGramJob {
  Table x;
  Index row;
  const double* origin;
  const double* root;  // null for ones
  const double* target;
  Panels panels;  // scratch space, which starts as zeros
  double* out;
  Index stride;
  double* target_sums;
  double* sums;
};

// Rows [row, row + count) of contiguous columns, which are all float64 or all float32.
struct ColumnGramJob {
  const Column* columns;
  Index cols;
  Index row;
  Index count;
  Index ahead;  // how many rows to fetch ahead
  const double* origin;
  double* out;
  Index stride;
};

// Rows [row, row + out.rows) of a table. `rest` is the targets and the roots of those rows.
struct SinglePackJob {
  Table x;
  Index row;
  const double* shift;
  Strip rest;
  bool weighted;
  Panels out;
  double* sums;
  Index stride;
};

// The residuals of a strip, and what turns them into the roots of a sandwich's weights.
struct ScoreJob {
  const double* residuals;
  const double* weights;  // null for ones
  double per_unit;
  int power;
  bool precision;
};

// Rows [row, row + count) of a row-major table. `factors` and `groups` start at that row.
struct ScatterJob {
  Table x;
  Index row;
  Index count;
  const double* origin;
  const double* factors;
  const Index* groups;
  double* sums;
  Index stride;
  double* totals;  // may be null
};

// One absorbed set's codes, from 0 to `size`, and its first row in a table over all the sets.
// A slope for each level is a set of its own, with the same codes and a value for each.
struct LevelSet {
  std::int32_t* codes;
  Index size;
  Index offset;
  const double* values = nullptr;  // null for ones
};

// A set's part of a layer of effects.
struct EffectsStep {
  LevelSet set;
  const double* effects;  // `cols` numbers for each of its levels
};

// Rows [row, row + count), packed in `strip`, which has `stride` columns. `weights` starts at that
// row. `z` has rows of `stride` numbers: up to four, or else whole vectors.
struct EffectsJob {
  Strip strip;
  Index row;
  Index count;
  Index known;  // the codes that may be read ahead, from that row
  Index cols;
  const double* weights;
  const double* origin;
  const EffectsStep* steps;
  Index step_count;
  double* z;
  Index stride;
};

// `width` numbers of each row are added. It is padded as the stride of an EffectsJob is.
struct LevelSumsJob {
  const double* rows;
  Index stride;
  Index count;
  Index width;
  const double* factors;
  const std::int32_t* codes;
  Index known;  // how many of them may be read ahead
  Index size;
  double* sums;
  Index sums_stride;
  double* errors;  // if not null, it is like `sums`, and gains what they lose to rounding
};

// Star g has the cells from starts[g] to the next. The columns of `values` and `out` are padded as
// in an EffectsJob. `sums` and `solved` have a block for the constant, and one for each slope.
struct SweepJob {
  const Index* starts;
  Index count;
  Index cols;
  const double* weights;
  Index weight_step;  // 0 if all cells share one weight
  const double* const* basis;
  Index slopes;
  const LevelSet* sets;
  Index set_count;
  bool fetches;          // the levels are too many to stay in cache
  const double* values;  // may be null, as may `sums` and `out`
  const double* sums;
  double* solved;
  Index term_stride;  // from one block to the next
  double* out;
};

// Of a sparse row. Passes are bound by memory, so there is no padding.
struct __attribute__((packed, aligned(4))) Entry {
  double value;
  std::int32_t column;
};

// Row i has the entries from starts[i] to ends[i].
struct EntryRows {
  const Entry* entries;
  const Index* starts;
  const Index* ends;
  Index count;
};

// Row i has an entry in each part p, at p * stride + i, unless its column there is negative.
struct LevelRows {
  const std::int32_t* columns;
  const double* values;  // null for ones
  Index parts;
  Index stride;
};

// The rows are `levels` if that has columns, and else `entries`. `across`, `run` and `out` have
// the same stride.
struct ColumnSumsJob {
  LevelRows levels;
  EntryRows entries;
  Index count;
  const double* across;
  Index partners;
  Index stride;
  double* run;
  std::int32_t* terms;
  double* out;
};

// One linear model in double-double arithmetic: hi + lo.
struct ExactModel {
  const double* coef_hi;
  const double* coef_lo;
  double constant_hi;
  double constant_lo;
  Index target;  // the strip column that it predicts, or -1 for zeros
};

// Chosen rows of a row-major table, and several models to try on them.
struct GradientJob {
  Table x;
  const Index* rows;
  Index count;
  Index known;  // entries of `rows` that may be read ahead, at least `count`
  const double* weights;
  const double* origin;
  Index models;
  Index stride;  // of coef and gradient; a multiple of `width`
  const double* coef;
  const double* const* targets;
  double* gradient;
  double* squares;
};

// The constants of one model's step on one mini-batch.
struct BatchStep {
  double rate;
  double momentum;
  double penalty;
  double per_weight;  // turns the batch's summed gradient into a mean
  const double* scale;
  const double* anchor;
};

// Part of a secular function, and its derivative.
struct PoleSums {
  double value;
  double slope;
};

using PanelProduct = void(Panels a, Panels b, double factor, double* out, Index out_stride,
                          Index diagonal, Lookahead);

struct Kernels {
  const char* name;
  Index width;
  Index strip_step;
  Index panel_width;

  void (*pack_strip)(const Table&, Index row, Index count, const double* shift, const double* root,
                     Strip out);
  void (*pack_panels)(const Table&, Index row, const double* shift, const double* root, Panels out);
  void (*pack_single)(const SinglePackJob&);
  void (*gather)(const Table&, const Index* rows, Index count, double* out, Index row_step,
                 Index column_step);
  void (*take_roots)(double* weights, Index count, WeightTotals* totals);
  void (*mark_gaps)(const Table&, Index row, Index count, const double* weights, bool* gaps,
                    Index* counts);

  void (*row_gram)(const RowGramJob&, Lookahead);
  void (*column_gram)(const ColumnGramJob&);
  void (*strip_gram)(Strip, Index features, double* out, Index out_stride, Lookahead);
  void (*strip_dots)(Strip a, Strip b, double* out, Index out_stride, Lookahead);
  void (*strip_sums)(Strip, const double* root, double* sums, double* squares);
  void (*strip_norms)(Strip, const double* scale, double* out);
  void (*combine)(Strip in, Scalars matrix, Strip out, Lookahead);
  void (*substitute)(Strip, Scalars lower);
  PanelProduct* panel_product;
  PanelProduct* single_product;

  void (*row_dots)(const Table&, Index row, Index count, const double* origin, const double* coef,
                   double* out);
  double (*score_roots)(const ScoreJob&, Index count, double* out);
  void (*scatter_rows)(const ScatterJob&, Lookahead);
  void (*column_sums)(const ColumnSumsJob&);
  bool (*subtract_effects)(const EffectsJob&, Lookahead);
  bool (*add_by_level)(const LevelSumsJob&);
  bool (*sweep_stars)(const SweepJob&);

  void (*centre_exactly)(Strip hi, Strip lo, const double* origin);
  void (*exact_residual)(Strip hi, Strip lo, Index features, const double* weights, ExactModel,
                         double* residual, double* totals, Lookahead);
  void (*compensated_residual)(Strip x, const double* origin, Index features, const double* weights,
                               ExactModel, double* residual, double* totals, Lookahead);
  void (*exact_entry_dots)(EntryRows, const double* coef, double* hi, double* lo);
  void (*exact_entry_sums)(EntryRows, const double* hi, const double* lo, double* sums);
  void (*row_gradient)(const GradientJob&);
  void (*batch_step)(const BatchStep&, double* gradient, double* coef, double* velocity,
                     double* total, Index count);

  double (*dot)(const double* a, const double* b, Index count);
  void (*axpy)(double factor, const double* x, double* y, Index count);
  void (*symmetric_rows)(const double* lower, Index stride, Index first, Index last,
                         const double* x, double* y);
  PoleSums (*pole_sums)(const double* poles, const double* weights, Index count, double origin,
                        double offset);

  LaneKernels lanes[3];  // in float64, double-double and triple-double

  double (*probe_read)(const double* data, Index count);
  double (*probe_multiply)(Index rounds, double* sink);
};

extern const Kernels kernels_baseline;
extern const Kernels kernels_avx2;
extern const Kernels kernels_avx512;
extern const Kernels kernels_neon;

}  // namespace gramfit
