// Wide data. The rows fall into a few groups, fixed by the shape, each with its own sums. Threads
// take a group each, or share the tiles of one, so memory does not grow as threads * d * d.
#include "core/dense/moments.hpp"
#include "core/linalg/product.hpp"
#include "core/threads/pipeline.hpp"

namespace gramfit {
namespace {

constexpr Index kGroupsBytes = 8 << 20;
constexpr Index kMostGroups = 16;
constexpr Index kLeastSlabsPerGroup = 8;
constexpr Index kWhitenRows = 32;
constexpr Index kMergeRows = 16;
constexpr Index kSinglePartCols = 256;

// The sums of one group of rows.
struct Group {
  // Adds to `shared` if given, else to a matrix of its own.
  Group(Index d, Index k, const Matrix* shared)
      : unshared(shared ? 0 : d + k + 1, d),
        cross(shared ? *shared : static_cast<const Matrix&>(unshared)),
        target_sums(2, k),
        squares(1, d) {}

  OwnedMatrix unshared;
  Matrix cross;
  OwnedMatrix target_sums;
  OwnedMatrix squares;  // of the features, where the diagonal of `cross` has only single precision
  WeightTotals weights{};
};

// One slab of rows, with the targets and the roots of the weights packed.
class Stage {
 public:
  Stage(const Kernels& kernels, const MomentJob& job)
      : kernels_(kernels),
        job_(job),
        d_(job.rows.x.cols),
        k_(job.rows.y.cols),
        packer_(kernels, {columns_of(job.rows.x, 0, 0), job.rows.y, job.rows.weights},
                job.origin + d_, kSlabRows) {}

  void open(Index row, Group& group) {
    row_ = row;
    depth_ = lesser(kSlabRows, job_.rows.count() - row_);
    if (empty()) return;
    strip_ = packer_.pack(row_, depth_, &group.weights);
    kernels_.strip_sums(columns_of(strip_, 0, k_), columns_of(strip_, k_, 1).data,
                        group.target_sums[0], group.target_sums[1]);
  }

  bool empty() const { return depth_ <= 0; }
  Index end() const { return row_ + depth_; }

 protected:
  const Kernels& kernels_;
  const MomentJob& job_;
  Index d_, k_;
  StripPacker packer_;
  Index row_ = 0, depth_ = 0;
  Strip strip_{};
};

class DoubleStage : public Stage {
 public:
  DoubleStage(const Kernels& kernels, const MomentJob& job)
      : Stage(kernels, job), x_(kernels, d_), rest_(kernels, k_ + 1) {}

  // The first packs the targets.
  static Index parts(const MomentJob& job) {
    return 1 + (job.lower ? kSlabRows / kWhitenRows : Slab::parts(job.rows.x, kSlabRows));
  }
  static Index side(Context context, Index area) { return tile_side(context, area); }

  void pack(Index part) const {
    if (part-- == 0) {
      return kernels_.pack_panels(table_of(strip_.data, depth_, k_ + 1, 1, strip_.stride), 0,
                                  nullptr, nullptr, rest_.view(0, depth_, 0, k_ + 1));
    }
    const double* root = job_.rows.weighted() ? columns_of(strip_, k_, 1).data : nullptr;
    if (!job_.lower) return x_.pack(job_.rows.x, row_, depth_, part, job_.origin, root);
    const Index top = part * kWhitenRows, count = lesser(kWhitenRows, depth_ - top);
    if (count <= 0) return;
    const OwnedMatrix band(d_, kWhitenRows);
    const Strip strip = band.strip(round_up(count, kernels_.strip_step));
    kernels_.pack_strip(job_.rows.x, row_ + top, count, job_.origin, root ? root + top : nullptr,
                        strip);
    kernels_.substitute(strip, {job_.lower, d_, 1});
    kernels_.pack_panels(band.transposed(), 0, nullptr, nullptr, x_.view(top, count, 0, d_));
  }

  void add_square(const Tiling::Tile& tile, const Group& group, Lookahead ahead) const {
    multiply_tile(kernels_, tile, x_, x_, depth_, 1, group.cross, ahead);
  }

  void add_border(const Tiling::Tile& tile, const Group& group) const {
    multiply_tile(kernels_, tile, rest_, x_, depth_, 1, group.cross.block(d_, 0, k_ + 1, d_));
  }

 private:
  Slab x_, rest_;
};

// Only the square is multiplied in float32. The border and the diagonal are summed while packing.
class SingleStage : public Stage {
 public:
  SingleStage(const Kernels& kernels, const MomentJob& job)
      : Stage(kernels, job), x_(kernels, ceil_div(d_, 2)), sums_(k_ + 2, d_) {}

  static Index parts(const MomentJob& job) { return ceil_div(job.rows.x.cols, kSinglePartCols); }
  static Index side(Context context, Index area) { return 2 * tile_side(context, area / 4); }

  void pack(Index part) const {
    const Index left = part * kSinglePartCols, cols = lesser(kSinglePartCols, d_ - left);
    sums_.block(0, left, k_ + 2, cols).fill(0);
    kernels_.pack_single({columns_of(job_.rows.x, left, cols), row_, job_.origin + left, strip_,
                          job_.rows.weighted(), panels(left, cols), sums_.data + left,
                          sums_.stride});
  }

  void add_square(const Tiling::Tile& tile, const Group& group, Lookahead ahead) const {
    kernels_.single_product(panels(tile.top, tile.rows), panels(tile.left, tile.cols), 1,
                            group.cross[tile.top] + tile.left, group.cross.stride, tile.diagonal,
                            ahead);
  }

  void add_border(const Tiling::Tile& tile, const Group& group) const {
    for (Index i = tile.top; i < tile.top + tile.rows; ++i) {
      kernels_.axpy(1, sums_[i] + tile.left, group.cross[d_ + i] + tile.left, tile.cols);
    }
    if (tile.top > 0) return;
    kernels_.axpy(1, sums_[k_ + 1] + tile.left, group.squares.data + tile.left, tile.cols);
  }

 private:
  Panels panels(Index first, Index cols) const { return x_.view(0, depth_, first / 2, cols); }

  Slab x_;
  OwnedMatrix sums_;
};

Index count_groups(Index slabs, Index matrix_bytes) {
  Index groups = 1;
  while (groups < kMostGroups && groups * matrix_bytes <= kGroupsBytes &&
         2 * groups * kLeastSlabsPerGroup <= slabs) {
    groups *= 2;
  }
  return groups;
}

// The first group's cross products are in `out` already.
void merge(Context context, const std::vector<Group>& groups, MomentSums& out) {
  const Index rows = out.cross.rows, d = out.cross.cols, k = rows - d - 1;
  const auto count = static_cast<Index>(groups.size());
  context.team.run(ceil_div(rows, kMergeRows), cost_of((count - 1) * rows * d), [&](Index at, int) {
    for (Index i = at * kMergeRows; i < lesser(rows, (at + 1) * kMergeRows); ++i) {
      for (Index g = 1; g < count; ++g) {
        context.kernels.axpy(1, groups[g].cross[i], out.cross[i], lesser(i + 1, d));
      }
    }
  });
  for (const Group& group : groups) {
    context.kernels.axpy(1, group.target_sums[0], out.sums + d, k);
    context.kernels.axpy(1, group.target_sums[1], out.squares + d, k);
    add(out.weights, group.weights);
  }
}

template <class Packed>
void add_slabs(Context context, const MomentJob& job, std::vector<Group>& groups) {
  const Index n = job.rows.count(), d = job.rows.x.cols, k = job.rows.y.cols;
  const auto count = static_cast<Index>(groups.size());
  const Index slabs = ceil_div(n, count * kSlabRows);
  const Index side = Packed::side(context, count * d * (d / 2 + k));
  const Tiling square(d, d, Shape::lower, side), border(k + 1, d, Shape::full, side);
  const Pipeline pipeline{count, slabs, Packed::parts(job), square.count() + border.count(),
                          cost_of(lesser(n, kSlabRows) * (d + k), d)};
  // If the next slab's source has room in the cache, each tile fetches a share of it.
  const bool fetch = kSlabRows * d * size_of(job.rows.x.first.dtype) <= context.blocking.tile_bytes;
  const Index share = fetch ? ceil_div(kSlabRows, std::max<Index>(square.count(), 1)) : 0;
  pipeline.run(
      context.team, [&] { return Packed(context.kernels, job); },
      [&](Stage& stage, Index g, Index slab) {
        stage.open((g * slabs + slab) * kSlabRows, groups[g]);
      },
      [](const Packed& stage, Index part, int) {
        if (!stage.empty()) stage.pack(part);
      },
      [&](const Packed& stage, Index g, Index tile, int) {
        if (stage.empty()) return;
        if (tile >= square.count())
          return stage.add_border(border[tile - square.count()], groups[g]);
        PrefetchList upcoming;
        stage.add_square(square[tile], groups[g],
                         upcoming.ahead(rows_of(job.rows.x), stage.end() + tile * share, share));
      });
}

}  // namespace

void sum_by_panels(Context context, const MomentJob& job, MomentSums& out) {
  const Index d = job.rows.x.cols, k = job.rows.y.cols;
  const Index count = count_groups(ceil_div(job.rows.count(), kSlabRows), (d + k) * d * 8);
  std::vector<Group> groups;
  for (Index g = 0; g < count; ++g) groups.emplace_back(d, k, g == 0 ? &out.cross : nullptr);
  for (const Group& group : groups) touch(context, group.cross);
  (job.single ? add_slabs<SingleStage> : add_slabs<DoubleStage>)(context, job, groups);
  merge(context, groups, out);
  for (Index j = 0; job.single && j < d; ++j) {
    out.cross[j][j] = 0;
    for (const Group& group : groups) out.cross[j][j] += group.squares.data[j];
  }
}

}  // namespace gramfit
