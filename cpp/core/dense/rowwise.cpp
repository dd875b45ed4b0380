#include "core/dense/rowwise.hpp"

namespace gramfit {
namespace {

// Wider tables are taken this many columns at a time, so that a strip stays in L2.
constexpr Index kMostCols = 512;
constexpr Index kMostOutputs = 96;
constexpr Index kGroupCols = 8;

struct Scratch {
  Scratch(Index cols, Index outputs, Index rows) : in(cols, rows), out(outputs, rows) {}
  OwnedMatrix in, out;
  PrefetchList upcoming;
};

// Packs every strip of x, and calls visit(row, count, left, strip, scratch) on each.
template <class Visit>
void each_strip(Context context, const Table& x, const double* shift, Index outputs, Visit visit) {
  const Index width = lesser(x.cols, kMostCols);
  const Walk walk = light_walk(x, x.rows, x.cols + outputs);
  PerWorker<Scratch> scratches(context.team);
  context.team.run(
      walk.chunks, cost_of(x.rows * x.cols, 2 * outputs), [&](Index chunk, int worker) {
        Scratch& scratch = scratches.get(worker, width, lesser(outputs, kMostOutputs), walk.strip);
        walk.each_strip(chunk, [&](Index row, Index count) {
          for (Index left = 0; left < x.cols; left += width) {
            const Index cols = lesser(width, x.cols - left);
            const Strip strip =
                columns_of(scratch.in.strip(round_up(count, context.kernels.strip_step)), 0, cols);
            context.kernels.pack_strip(columns_of(x, left, cols), row, count, shift + left, nullptr,
                                       strip);
            visit(row, count, left, strip, scratch);
          }
        });
      });
}

}  // namespace

void project(Context context, const Table& x, const double* shift, Matrix models,
             const double* bias, Matrix out) {
  if (x.cols == 0) {
    for (Index o = 0; o < out.rows; ++o) std::fill_n(out[o], out.cols, bias[o]);
  }
  each_strip(context, x, shift, models.rows,
             [&](Index row, Index count, Index left, Strip strip, Scratch& scratch) {
               for (Index first = 0; first < models.rows; first += kMostOutputs) {
                 const Index outputs = lesser(kMostOutputs, models.rows - first);
                 const bool fetch = first == 0 && strip.cols == x.cols;
                 context.kernels.combine(
                     strip, {models[first] + left, 1, models.stride},
                     columns_of(scratch.out.strip(strip.rows), 0, outputs),
                     scratch.upcoming.ahead(rows_of(x), row + count, fetch ? count : 0));
                 for (Index o = 0; o < outputs; ++o) {
                   double* to = out[first + o] + row;
                   if (left == 0) std::fill_n(to, count, bias[first + o]);
                   context.kernels.axpy(1, scratch.out[o], to, count);
                 }
               }
             });
}

void squared_norms(Context context, const Table& x, const double* shift, const double* scale,
                   double* out) {
  if (x.cols == 0) std::fill_n(out, x.rows, 0.0);
  each_strip(context, x, shift, 1,
             [&](Index row, Index count, Index left, Strip strip, Scratch& scratch) {
               context.kernels.strip_norms(strip, scale + left, scratch.out[0]);
               if (left == 0) std::fill_n(out + row, count, 0.0);
               context.kernels.axpy(1, scratch.out[0], out + row, count);
             });
}

void group_sums(Context context, const Table& x, const double* shift, const double* factor,
                const Index* groups, Matrix out) {
  // Threads split the columns, so that no two add to one sum.
  constexpr Index kRows = 256;
  context.team.run(ceil_div(x.cols, kGroupCols), cost_of(4 * x.rows * x.cols),
                   [&](Index task, int) {
                     const Index left = task * kGroupCols, cols = lesser(kGroupCols, x.cols - left);
                     const OwnedMatrix in(cols, kRows);
                     for (Index row = 0; row < x.rows; row += kRows) {
                       const Index count = lesser(kRows, x.rows - row);
                       context.kernels.pack_strip(columns_of(x, left, cols), row, count,
                                                  shift + left, nullptr, in.strip(count));
                       for (Index i = 0; i < count; ++i) {
                         if (factor[row + i] == 0) continue;
                         double* sums = out[groups[row + i]] + left;
                         for (Index j = 0; j < cols; ++j) sums[j] += factor[row + i] * in[j][i];
                       }
                     }
                   });
}

}  // namespace gramfit
