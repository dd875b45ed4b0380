// Matrix products, a slab of rows at a time: pack the slab into panels, then share out tiles of
// the output. Each entry is summed in the same order whoever computes it.
#pragma once

#include "core/base/context.hpp"
#include "core/base/matrix.hpp"

namespace gramfit {

class Slab {
 public:
  Slab(const Kernels& kernels, Index cols);

  // `first` is a multiple of the panel width.
  Panels view(Index top, Index rows, Index first, Index cols) const;

  // Packing is split into parts that suit the table's layout, for different threads to take.
  static Index parts(const Table& table, Index rows);
  void pack(const Table& table, Index row, Index rows, Index part, const double* shift = nullptr,
            const double* root = nullptr) const;

  Index cols() const { return cols_; }

 private:
  const Kernels& kernels_;
  Index cols_;
  Index stride_;
  Buffer storage_;
};

enum class Shape { full, lower };

// The side of the tiles for outputs of `area` entries in all: as large as the cache allows, while
// each thread has several. It changes no bit of a product.
Index tile_side(Context context, Index area);

// The tiles of out += factor * a' b. With Shape::lower, entries above the diagonal are left
// undefined.
class Tiling {
 public:
  struct Tile {
    Index top, left, rows, cols;
    Index diagonal;  // as `panel_product` takes it
  };

  Tiling(Index rows, Index cols, Shape shape, Index side);

  Index count() const { return static_cast<Index>(tiles_.size()); }
  const Tile& operator[](Index index) const { return tiles_[index]; }

 private:
  std::vector<Tile> tiles_;
};

void multiply_tile(const Kernels& kernels, const Tiling::Tile& tile, const Slab& a, const Slab& b,
                   Index depth, double factor, Matrix out, Lookahead ahead = {});

// out += factor * a' b.
void add_product(Context context, double factor, const Table& a, const Table& b, Matrix out,
                 Shape shape = Shape::full);

// Call this on new zeros before adding to them. A page that is read before it is written takes a
// second fault, which interrupts every thread.
void touch(Context context, Matrix zeros);

// Copies the lower triangle of a square matrix onto the upper.
void mirror(Context context, Matrix square);

}  // namespace gramfit
