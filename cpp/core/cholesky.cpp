#include "core/cholesky.hpp"

#include <cmath>

#include "core/product.hpp"

namespace gramfit {
namespace {

constexpr Index kBandRows = 32;
// Fewer right-hand sides than this would leave most of a vector empty.
constexpr Index kLeastForStrips = 4;

// Solves for up to kBandRows rows, and leaves the solutions in `band` too.
void substitute_band(const Kernels& kernels, Scalars lower, bool reversed, Matrix rows,
                     const OwnedMatrix& band) {
  Strip strip = band.strip(round_up(rows.rows, kernels.strip_step));
  strip.cols = rows.cols;
  kernels.pack_strip(rows.table(), 0, rows.rows, nullptr, nullptr, strip);
  const Strip backwards{band[rows.cols - 1], -strip.stride, strip.rows, strip.cols};
  kernels.substitute(reversed ? backwards : strip, lower);
  kernels.pack_strip(band.block(0, 0, rows.cols, rows.rows).table(), 0, rows.cols, nullptr, nullptr,
                     {rows.data, rows.stride, rows.cols, rows.rows});
}

Index factor_by_rows(const Kernels& kernels, Matrix a) {
  for (Index j = 0; j < a.rows; ++j) {
    const double pivot = a[j][j] - kernels.dot(a[j], a[j], j);
    if (!(pivot > 0)) return j;
    a[j][j] = std::sqrt(pivot);
    for (Index i = j + 1; i < a.rows; ++i) {
      a[i][j] = (a[i][j] - kernels.dot(a[i], a[j], j)) / a[j][j];
    }
  }
  return -1;
}

// For each block of columns: factor its diagonal square, solve for the rows below, and subtract
// their products from the rest.
Index factor_by_blocks(Context context, Matrix a) {
  const Kernels& kernels = context.kernels;
  if (a.rows <= kBandRows) return factor_by_rows(kernels, a);
  const Index block = a.rows > kSlabRows ? kSlabRows : kBandRows;
  const Slab slab(kernels, a.rows);
  PerWorker<OwnedMatrix> bands(context.team);
  for (Index first = 0;; first += block) {
    const Index width = lesser(block, a.rows - first), next = first + width, rest = a.rows - next;
    const Matrix square = a.block(first, first, width, width);
    if (const Index bad = factor_by_blocks(context, square); bad >= 0) return first + bad;
    if (rest == 0) return -1;
    context.team.run(ceil_div(rest, kBandRows), cost_of(rest * width, width),
                     [&](Index index, int worker) {
                       const Index top = index * kBandRows, count = lesser(kBandRows, rest - top);
                       const OwnedMatrix& band = bands.get(worker, block, kBandRows);
                       substitute_band(kernels, {square.data, square.stride, 1}, false,
                                       a.block(next + top, first, count, width), band);
                       kernels.pack_panels(band.block(0, 0, width, count).table(), 0, nullptr,
                                           nullptr, slab.view(0, width, top, count));
                     });
    const Tiling tiling(rest, rest, Shape::lower);
    context.team.run(tiling.count(), cost_of(rest * rest, width), [&](Index tile, int) {
      tiling.multiply(kernels, tile, slab, slab, width, -1, a.block(next, next, rest, rest));
    });
  }
}

void substitute_row(const Kernels& kernels, Matrix lower, bool transposed, double* x) {
  if (!transposed) {
    for (Index i = 0; i < lower.rows; ++i)
      x[i] = (x[i] - kernels.dot(lower[i], x, i)) / lower[i][i];
    return;
  }
  for (Index i = lower.rows - 1; i >= 0; --i) {
    x[i] /= lower[i][i];
    kernels.axpy(-x[i], lower[i], x, i);
  }
}

}  // namespace

Index cholesky(Context context, const Table& a, const double* boost, Matrix lower) {
  const Index n = lower.rows, bands = ceil_div(n, kBandRows);
  const auto each_row = [&](auto visit) {
    context.team.run(bands, cost_of(n * n), [&](Index band, int) {
      for (Index i = band * kBandRows; i < lesser(n, (band + 1) * kBandRows); ++i) visit(i);
    });
  };
  each_row([&](Index i) {
    const Column row{a.first.data + i * a.first.stride, a.column_stride, a.first.dtype};
    context.kernels.pack_strip({i + 1, 1, row, 0, nullptr}, 0, i + 1, nullptr, nullptr,
                               {lower[i], 0, i + 1, 1});
    if (boost) lower[i][i] += boost[i];
  });
  const Index bad = factor_by_blocks(context, lower);
  each_row([&](Index i) { std::fill(lower[i] + i + 1, lower[i] + n, 0.0); });
  return bad;
}

void solve_lower(Context context, Matrix lower, bool transposed, Matrix rows) {
  const Index n = lower.rows;
  if (n == 0) return;
  const double cost = cost_of(rows.rows * n, n);
  if (rows.rows < kLeastForStrips) {
    return context.team.run(rows.rows, cost_of(rows.rows * n * n), [&](Index i, int) {
      substitute_row(context.kernels, lower, transposed, rows[i]);
    });
  }
  // With both indices reversed the transpose is lower triangular again. A copy makes its rows
  // contiguous.
  const OwnedMatrix flipped(transposed ? n : 0, n);
  context.team.run(ceil_div(flipped.rows, 8), cost_of(flipped.rows * n), [&](Index index, int) {
    const Index top = index * 8, bottom = lesser(top + 8, n);
    for (Index j = 0; j < bottom; ++j) {
      for (Index i = top; i < bottom; ++i) flipped[i][j] = lower[n - 1 - j][n - 1 - i];
    }
  });
  const Matrix triangle = transposed ? flipped.block(0, 0, n, n) : lower;
  PerWorker<OwnedMatrix> bands(context.team);
  context.team.run(ceil_div(rows.rows, kBandRows), cost, [&](Index index, int worker) {
    const Index top = index * kBandRows;
    substitute_band(context.kernels, {triangle.data, triangle.stride, 1}, transposed,
                    rows.block(top, 0, lesser(kBandRows, rows.rows - top), n),
                    bands.get(worker, n, kBandRows));
  });
}

}  // namespace gramfit
