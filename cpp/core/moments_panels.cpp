// Wide data. The rows fall into a few groups, fixed by the shape, each with its own sums. A small
// team takes a group per thread; a larger one shares the tiles of every group. The bits are the
// same either way, and memory does not grow as threads * d * d.
#include "core/moments.hpp"
#include "core/product.hpp"

namespace gramfit {
namespace {

constexpr Index kGroupsBytes = 8 << 20;
constexpr Index kMostGroups = 16;
constexpr Index kLeastSlabsPerGroup = 8;
constexpr Index kWhitenRows = 32;
// A thread that works alone reports back this often, in nanoseconds, so that Ctrl-C is seen.
constexpr double kTurnCost = 100e6;

class Group {
 public:
  // Adds to `cross` if given, else to a matrix of its own.
  Group(const Kernels& kernels, const MomentJob& job, Index first, Index end, const Matrix* cross)
      : kernels_(kernels),
        job_(job),
        d_(job.rows.x.cols),
        k_(job.rows.y.cols),
        first_(first),
        end_(end),
        own_(cross ? 0 : d_ + k_ + 1, d_),
        cross_(cross ? *cross : static_cast<const Matrix&>(own_)),
        x_(kernels, d_),
        rest_(kernels, k_ + 1),
        packer_(kernels, {columns_of(job.rows.x, 0, 0), job.rows.y, job.rows.weights},
                job.origin + d_, kSlabRows),
        target_sums_(2, k_) {}

  // Moves to a slab, and packs what is not x: the targets and the roots of the weights.
  void open(Index slab) {
    row_ = first_ + slab * kSlabRows;
    depth_ = lesser(kSlabRows, end_ - row_);
    if (depth_ <= 0) return;
    const Strip strip = packer_.pack(row_, depth_, &weights_);
    const double* root = columns_of(strip, k_, 1).data;
    root_ = job_.rows.weighted() ? root : nullptr;
    kernels_.strip_sums(columns_of(strip, 0, k_), root, target_sums_[0], target_sums_[1]);
    kernels_.pack_panels(table_of(strip.data, depth_, k_ + 1, 1, strip.stride), 0, nullptr, nullptr,
                         rest_.view(0, depth_, 0, k_ + 1));
  }

  void pack(Index part) const {
    if (depth_ <= 0) return;
    if (!job_.lower) return x_.pack(job_.rows.x, row_, depth_, part, job_.origin, root_);
    const Index top = part * kWhitenRows, count = lesser(kWhitenRows, depth_ - top);
    if (count <= 0) return;
    const OwnedMatrix band(d_, kWhitenRows);
    const Strip strip = band.strip(round_up(count, kernels_.strip_step));
    kernels_.pack_strip(job_.rows.x, row_ + top, count, job_.origin, root_ ? root_ + top : nullptr,
                        strip);
    kernels_.substitute(strip, {job_.lower, d_, 1});
    kernels_.pack_panels(band.transposed(), 0, nullptr, nullptr, x_.view(top, count, 0, d_));
  }

  void multiply(const Tiling& square, const Tiling& border, Index tile) const {
    if (depth_ <= 0) return;
    if (tile < square.count()) {
      square.multiply(kernels_, tile, x_, x_, depth_, 1, cross_.block(0, 0, d_, d_));
    } else {
      border.multiply(kernels_, tile - square.count(), rest_, x_, depth_, 1,
                      cross_.block(d_, 0, k_ + 1, d_));
    }
  }

  void add_row_to(MomentSums& out, Index i) const {
    if (own_.rows) kernels_.axpy(1, cross_[i], out.cross[i], lesser(i + 1, d_));
  }

  void add_totals_to(MomentSums& out) const {
    kernels_.axpy(1, target_sums_[0], out.sums + d_, k_);
    kernels_.axpy(1, target_sums_[1], out.squares + d_, k_);
    add(out.weights, weights_);
  }

 private:
  const Kernels& kernels_;
  const MomentJob& job_;
  Index d_, k_, first_, end_;
  OwnedMatrix own_;
  Matrix cross_;
  Slab x_, rest_;
  StripPacker packer_;
  OwnedMatrix target_sums_;
  WeightTotals weights_{};
  Index row_ = 0, depth_ = 0;
  const double* root_ = nullptr;
};

Index count_groups(Index slabs, Index matrix_bytes) {
  Index groups = 1;
  while (groups < kMostGroups && groups * matrix_bytes <= kGroupsBytes &&
         2 * groups * kLeastSlabsPerGroup <= slabs) {
    groups *= 2;
  }
  return groups;
}

}  // namespace

void sum_by_panels(Context context, const MomentJob& job, MomentSums& out) {
  Team& team = context.team;
  const Index n = job.rows.count(), d = job.rows.x.cols, cols = job.rows.cols();
  const Index count = count_groups(ceil_div(n, kSlabRows), cols * d * 8);
  const Index slabs = ceil_div(n, count * kSlabRows), length = slabs * kSlabRows;
  std::vector<Group> groups;
  groups.reserve(count);
  for (Index g = 0; g < count; ++g) {
    groups.emplace_back(context.kernels, job, g * length, lesser(n, (g + 1) * length),
                        g == 0 ? &out.cross : nullptr);
  }
  const Tiling square(d, d, Shape::lower), border(cols - d + 1, d, Shape::full);
  const Index tiles = square.count() + border.count();
  const Index parts = job.lower ? kSlabRows / kWhitenRows : Slab::parts(job.rows.x, kSlabRows);
  const double slab_cost = cost_of(lesser(n, kSlabRows) * cols, d);

  if (count % team.size() == 0 && slab_cost < kTurnCost) {
    const Index turn = static_cast<Index>(kTurnCost / slab_cost);
    for (Index first = 0; first < slabs; first += turn) {
      const Index end = lesser(first + turn, slabs);
      team.run(count, slab_cost * (end - first) * count, [&](Index g, int) {
        for (Index slab = first; slab < end; ++slab) {
          groups[g].open(slab);
          for (Index part = 0; part < parts; ++part) groups[g].pack(part);
          for (Index tile = 0; tile < tiles; ++tile) groups[g].multiply(square, border, tile);
        }
      });
    }
  } else {
    for (Index slab = 0; slab < slabs; ++slab) {
      for (Group& group : groups) group.open(slab);
      team.run(count * parts, slab_cost * count,
               [&](Index task, int) { groups[task / parts].pack(task % parts); });
      team.run(count * tiles, slab_cost * count, [&](Index task, int) {
        groups[task / tiles].multiply(square, border, task % tiles);
      });
    }
  }
  team.run(cols + 1, cost_of((count - 1) * cols * d), [&](Index i, int) {
    for (const Group& group : groups) group.add_row_to(out, i);
  });
  for (const Group& group : groups) group.add_totals_to(out);
}

}  // namespace gramfit
