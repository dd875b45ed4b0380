#include "core/linalg/product.hpp"

#include <cmath>

#include "core/threads/pipeline.hpp"

namespace gramfit {
namespace {

constexpr Index kTileGrain = 24;  // a multiple of every register tile
// A smaller tile would spend too much of its time on fetching panels, and on being scheduled.
constexpr Index kLeastTileSide = 72;
constexpr Index kTilesPerThread = 4;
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

Index tile_side(Context context, Index area) {
  Index side = context.blocking.tile_bytes / (kSlabRows * 8);
  if (const int threads = context.team.size(); threads > 1) {
    side = lesser(side, static_cast<Index>(std::sqrt(area / (kTilesPerThread * threads))));
  }
  return std::max(side / kTileGrain * kTileGrain, kLeastTileSide);
}

Tiling::Tiling(Index rows, Index cols, Shape shape, Index side) {
  const bool lower = shape == Shape::lower;
  for (Index top = 0; top < rows; top += side) {
    for (Index left = 0; left < (lower ? lesser(cols, top + side) : cols); left += side) {
      tiles_.push_back({top, left, lesser(side, rows - top), lesser(side, cols - left),
                        lower ? top - left : cols});
    }
  }
}

void multiply_tile(const Kernels& kernels, const Tiling::Tile& tile, const Slab& a, const Slab& b,
                   Index depth, double factor, Matrix out, Lookahead ahead) {
  kernels.panel_product(a.view(0, depth, tile.top, tile.rows),
                        b.view(0, depth, tile.left, tile.cols), factor, out[tile.top] + tile.left,
                        out.stride, tile.diagonal, ahead);
}

void add_product(Context context, double factor, const Table& a, const Table& b, Matrix out,
                 Shape shape) {
  struct Stage {
    Slab left, right;
    Index row = 0, depth = 0;
  };
  const Kernels& kernels = context.kernels;
  const Index area = out.rows * out.cols / (shape == Shape::lower ? 2 : 1);
  const Tiling tiling(out.rows, out.cols, shape, tile_side(context, area));
  const Index most = lesser(kSlabRows, a.rows), first = Slab::parts(a, most);
  const Pipeline pipeline{1, ceil_div(a.rows, kSlabRows), first + Slab::parts(b, most),
                          tiling.count(),
                          cost_of(most * (a.cols + b.cols)) + cost_of(area, 2 * most)};
  pipeline.run(
      context.team, [&] { return Stage{Slab(kernels, a.cols), Slab(kernels, b.cols)}; },
      [&](Stage& stage, Index, Index slab) {
        stage.row = slab * kSlabRows;
        stage.depth = lesser(kSlabRows, a.rows - stage.row);
      },
      [&](const Stage& stage, Index part, int) {
        part < first ? stage.left.pack(a, stage.row, stage.depth, part)
                     : stage.right.pack(b, stage.row, stage.depth, part - first);
      },
      [&](const Stage& stage, Index, Index tile, int) {
        multiply_tile(kernels, tiling[tile], stage.left, stage.right, stage.depth, factor, out);
      });
}

void touch(Context context, Matrix zeros) {
  constexpr Index kPage = 4096 / 8, kHugePage = 512 * kPage;
  const Index rows = ceil_div(kHugePage, std::max<Index>(zeros.stride, 1));
  context.team.run(ceil_div(zeros.rows, rows), cost_of(zeros.rows * zeros.cols),
                   [&](Index at, int) {
                     for (Index i = at * rows; i < lesser(zeros.rows, (at + 1) * rows); ++i) {
                       for (Index j = 0; j < zeros.cols; j += kPage) zeros[i][j] = 0;
                     }
                   });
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
