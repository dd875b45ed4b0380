#include "core/linalg/cholesky.hpp"

#include <cmath>

#include "core/linalg/product.hpp"

namespace gramfit {
namespace {

constexpr Index kBandRows = 32;
// Fewer right-hand sides than this would leave most of a vector empty.
constexpr Index kLeastForStrips = 4;
// Whole tiles of every instruction set, so that skipping zeros changes no bit.
constexpr Index kSkipStep = 24;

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

// Solves for the `count` rows from `top` against a factored diagonal block, and packs them.
void solve_band(const Kernels& kernels, Matrix a, Index first, Index width, Index top, Index count,
                const OwnedMatrix& band, const Slab& slab) {
  substitute_band(kernels, {a[first] + first, a.stride, 1}, false,
                  a.block(top, first, count, width), band);
  kernels.pack_panels(band.block(0, 0, width, count).table(), 0, nullptr, nullptr,
                      slab.view(0, width, top, count));
}

// For each block of columns: factor its diagonal square, solve for the rows below, and subtract
// their products from the rest.
Index factor_alone(const Kernels& kernels, Matrix a) {
  const Index n = a.rows;
  if (n <= kBandRows) return factor_by_rows(kernels, a);
  const Slab slab(kernels, n);
  const OwnedMatrix band(kBandRows, kBandRows);
  for (Index first = 0;; first += kBandRows) {
    const Index width = lesser(kBandRows, n - first), next = first + width;
    const Index bad = factor_by_rows(kernels, a.block(first, first, width, width));
    if (bad >= 0) return first + bad;
    if (next == n) return -1;
    for (Index top = next; top < n; top += kBandRows) {
      solve_band(kernels, a, first, width, top, lesser(kBandRows, n - top), band, slab);
    }
    multiply_tile(kernels, {next, next, n - next, n - next, 0}, slab, slab, width, -1, a);
  }
}

// The same steps on larger blocks, as a graph. Each column of blocks is updated and factored ahead
// of the other updates from the column before it, which hide the wait for its diagonal block.
class BlockFactorisation {
 public:
  BlockFactorisation(Context context, Matrix a)
      : context_(context),
        a_(a),
        blocks_(ceil_div(a.rows, kSlabRows)),
        bands_(context.team),
        updated_(blocks_ * blocks_, Graph::kNone),
        solved_(blocks_ * blocks_),
        released_(blocks_) {
    for (Index k = 0; k < lesser(kSlabs, blocks_ - 1); ++k) {
      slabs_.emplace_back(context.kernels, a.rows);
    }
    add_column(0);
    for (Index k = 0; k + 1 < blocks_; ++k) {
      for (Index i = k + 1; i < blocks_; ++i) add_update(k, i, k + 1);
      add_column(k + 1);
      // Along the rows, so that one block's panels stay in cache.
      for (Index i = k + 2; i < blocks_; ++i) {
        for (Index j = k + 2; j <= i; ++j) add_update(k, i, j);
      }
      released_[k] = add({}, {});
      for (Index j = k + 1; j < blocks_; ++j) {
        for (Index i = j; i < blocks_; ++i) graph_.wait_for(updated_[i * blocks_ + j]);
      }
    }
  }

  Index run() {
    const double cost = cost_of(a_.rows * a_.rows, a_.rows / 3);
    context_.team.run(graph_, 1, cost, [&](Index, Index task, int worker) {
      if (tasks_[task] && bad_ < 0) tasks_[task](worker);
    });
    return bad_;
  }

 private:
  // The packed columns in use at once: one for the updates, and the one factored ahead of it.
  static constexpr Index kSlabs = 2;

  Index side(Index block) const { return lesser(kSlabRows, a_.rows - block * kSlabRows); }

  Index add(std::initializer_list<Index> after, std::function<void(int worker)> task) {
    tasks_.push_back(std::move(task));
    return graph_.add(after);
  }

  void add_column(Index k) {
    const Index first = k * kSlabRows, room = k < kSlabs ? Graph::kNone : released_[k - kSlabs];
    const Index diagonal = add({updated_[k * blocks_ + k]}, [this, first, k](int) {
      const Index bad = factor_alone(context_.kernels, a_.block(first, first, side(k), side(k)));
      if (bad >= 0) bad_ = first + bad;
    });
    for (Index i = k + 1; i < blocks_; ++i) {
      const Index start = graph_.size();
      for (Index top = i * kSlabRows; top < i * kSlabRows + side(i); top += kBandRows) {
        add({diagonal, room, updated_[i * blocks_ + k]}, [this, first, k, top](int worker) {
          solve_band(context_.kernels, a_, first, kSlabRows, top, lesser(kBandRows, a_.rows - top),
                     bands_.get(worker, kSlabRows, kBandRows), slabs_[k % kSlabs]);
        });
      }
      const Index all = solved_[i * blocks_ + k] = add({}, {});
      for (Index band = start; band < all; ++band) graph_.wait_for(band);
    }
  }

  // Block (i, j) loses the product of blocks (i, k) and (j, k).
  void add_update(Index k, Index i, Index j) {
    const Tiling::Tile tile{i * kSlabRows, j * kSlabRows, side(i), side(j), (i - j) * kSlabRows};
    Index& last = updated_[i * blocks_ + j];
    last = add({last, solved_[i * blocks_ + k], solved_[j * blocks_ + k]}, [this, tile, k](int) {
      const Slab& slab = slabs_[k % kSlabs];
      multiply_tile(context_.kernels, tile, slab, slab, kSlabRows, -1, a_);
    });
  }

  Context context_;
  Matrix a_;
  Index blocks_;
  std::vector<Slab> slabs_;
  PerWorker<OwnedMatrix> bands_;
  Graph graph_;
  std::vector<std::function<void(int)>> tasks_;  // empty for one that only joins others
  // The task that last updates each block, that solves it, and after which a column's slab is free.
  std::vector<Index> updated_, solved_, released_;
  std::atomic<Index> bad_{-1};
};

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

Index cholesky(Context context, const Table& a, const double* boost, Matrix lower,
               const double* scale) {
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
  const Index bad = n <= kSlabRows ? factor_alone(context.kernels, lower)
                                   : BlockFactorisation(context, lower).run();
  each_row([&](Index i) {
    if (scale)
      std::transform(lower[i], lower[i] + i + 1, lower[i],
                     [by = scale[i]](double x) { return x / by; });
    std::fill(lower[i] + i + 1, lower[i] + n, 0.0);
  });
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
    const Matrix band = rows.block(top, 0, lesser(kBandRows, rows.rows - top), n);
    // Leading zeros stay zeros, which saves two thirds of the work of an inverse.
    Index skip = transposed ? 0 : n - 1;
    for (Index i = 0; i < band.rows; ++i) {
      skip = std::find_if(band[i], band[i] + skip, [](double x) { return x != 0; }) - band[i];
    }
    skip -= skip % kSkipStep;
    substitute_band(context.kernels, {triangle[skip] + skip, triangle.stride, 1}, transposed,
                    band.block(0, skip, band.rows, n - skip), bands.get(worker, n, kBandRows));
  });
}

}  // namespace gramfit
