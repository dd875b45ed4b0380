#include "core/product.hpp"

namespace gramfit {
namespace {

// Multiples of every register tile. The panels of a tile's rows stay in L2.
constexpr Index kTileRows = 192;
constexpr Index kTileCols = 192;
constexpr Index kPackRows = 32;
constexpr Index kPackCols = 64;
constexpr Index kMirrorBlock = 32;

}  // namespace

Slab::Slab(const Kernels& kernels, Index cols)
    : kernels_(kernels),
      cols_(cols),
      stride_(kSlabRows * kernels.panel_width + 8),
      storage_(ceil_div(cols, kernels.panel_width) * stride_) {}

Panels Slab::view(Index top, Index rows, Index first, Index cols) const {
  const Index width = kernels_.panel_width;
  return {&storage_[first / width * stride_ + top * width], stride_, rows, cols};
}

Index Slab::parts(const Table& table, Index rows) {
  return is_row_major(table) ? ceil_div(rows, kPackRows) : ceil_div(table.cols, kPackCols);
}

void Slab::pack(const Table& table, Index row, Index rows, Index part, const double* shift,
                const double* root) const {
  if (is_row_major(table)) {
    const Index top = part * kPackRows;
    if (top >= rows) return;
    kernels_.pack_panels(table, row + top, shift, root ? root + top : nullptr,
                         view(top, lesser(kPackRows, rows - top), 0, table.cols));
  } else {
    const Index first = part * kPackCols, cols = lesser(kPackCols, table.cols - first);
    kernels_.pack_panels(columns_of(table, first, cols), row, shift ? shift + first : nullptr, root,
                         view(0, rows, first, cols));
  }
}

Tiling::Tiling(Index rows, Index cols, Shape shape) : shape_(shape) {
  for (Index top = 0; top < rows; top += kTileRows) {
    const Index end = shape == Shape::lower ? lesser(cols, top + kTileRows) : cols;
    for (Index left = 0; left < end; left += kTileCols) corners_.emplace_back(top, left);
  }
}

void Tiling::multiply(const Kernels& kernels, Index tile, const Slab& a, const Slab& b, Index depth,
                      double factor, Matrix out) const {
  const auto [top, left] = corners_[tile];
  kernels.panel_product(a.view(0, depth, top, lesser(kTileRows, out.rows - top)),
                        b.view(0, depth, left, lesser(kTileCols, out.cols - left)), factor,
                        out[top] + left, out.stride,
                        shape_ == Shape::lower ? top - left : out.cols);
}

void add_product(Context context, double factor, const Table& a, const Table& b, Matrix out,
                 Shape shape) {
  const Slab left(context.kernels, a.cols), right(context.kernels, b.cols);
  const Tiling tiling(out.rows, out.cols, shape);
  for (Index row = 0; row < a.rows; row += kSlabRows) {
    const Index depth = lesser(kSlabRows, a.rows - row), first = Slab::parts(a, depth);
    context.team.run(
        first + Slab::parts(b, depth), cost_of(depth * (a.cols + b.cols)), [&](Index part, int) {
          part < first ? left.pack(a, row, depth, part) : right.pack(b, row, depth, part - first);
        });
    context.team.run(tiling.count(), cost_of(out.rows * out.cols, 2 * depth), [&](Index tile, int) {
      tiling.multiply(context.kernels, tile, left, right, depth, factor, out);
    });
  }
}

void mirror(Context context, Matrix square) {
  const Index n = square.rows;
  context.team.run(ceil_div(n, kMirrorBlock), cost_of(n * n), [&](Index block, int) {
    const Index top = block * kMirrorBlock, bottom = lesser(top + kMirrorBlock, n);
    for (Index left = top; left < n; left += 8) {
      for (Index i = top; i < bottom; ++i) {
        for (Index j = std::max(left, i + 1); j < lesser(left + 8, n); ++j) {
          square[i][j] = square[j][i];
        }
      }
    }
  });
}

}  // namespace gramfit
