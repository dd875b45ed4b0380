// The products of a mixed table fall into three blocks. Those of two dense columns go to the strip
// kernels. Those of a sparse and a dense one are sums by column. Both are summed a chunk to a task.
// Those of two sparse columns would need d by d numbers for each thread, so they are split by
// output, a slab of chunks at a time: see mixed_pairs.hpp.
#include "core/base/reduce.hpp"
#include "core/linalg/product.hpp"
#include "core/mixed/mixed_pairs.hpp"
#include "core/threads/pipeline.hpp"

namespace gramfit {
namespace {

// A slab is at least this long, and long enough to repay one sweep of the output.
constexpr Index kLeastSlabChunks = 4;
constexpr Index kCellsPerSlabNumber = 7;
// With two groups of rows, two cores that share no cache need not pass each slab between them.
constexpr Index kLeastSlabsToSplit = 4;
constexpr Index kCentreRows = 64;

// For each sparse column, the sums of its products with some columns of a strip, then with itself.
class ColumnSums {
 public:
  ColumnSums(const Kernels& kernels, const MixedPlan& plan, Index first, Index count)
      : kernels_(kernels),
        first_(first),
        count_(count),
        width_(width_for(count)),
        run_(plan.rows.features * width_),
        across_(plan.strip * width_),
        terms_(plan.rows.features) {}

  // With the strip's last column. Wide rows of sums fill whole cache lines.
  static Index width_for(Index count) { return round_up(count + 2, count > 2 ? 8 : 4); }

  void add(Strip strip, Index rows, LevelRows levels, EntryRows entries, double* out) {
    const Table partners =
        table_of(strip.data + first_ * strip.stride, count_, rows, strip.stride, 1);
    kernels_.pack_strip(partners, 0, count_, nullptr, nullptr,
                        {across_.data(), width_, count_, rows});
    const double* factors = columns_of(strip, strip.cols - 1, 1).data;
    for (Index i = 0; i < rows; ++i) across_[i * width_ + count_] = factors[i];
    kernels_.column_sums({levels, entries, rows, across_.data(), count_ + 1, width_, run_.data(),
                          terms_.data(), out});
  }

  void finish(double* out) {
    const auto size = static_cast<Index>(terms_.size()) * width_;
    kernels_.axpy(1, run_.data(), out, size);
    std::fill_n(run_.data(), size, 0.0);
    std::fill(terms_.begin(), terms_.end(), 0);
  }

 private:
  const Kernels& kernels_;
  Index first_, count_, width_;
  Buffer run_, across_;
  std::vector<std::int32_t> terms_;
};

// What each chunk sums. Sparse columns are as stored: their origin is still to be taken off.
struct Sums {
  Sums(const MixedPlan& plan, bool all, Index targets)
      : d(plan.rows.features), p(plan.dense_cols()), cols(plan.strip_cols()) {
    first_partner = all ? 0 : p;
    partners = p + targets - first_partner;
    width = ColumnSums::width_for(partners);
    stride = round_up(all ? p : targets, 8) | 8;
    vectors = (cols + 1) * stride;
    weights = vectors + 2 * cols;
    sparse = weights + 3;
    size = sparse + d * width;
  }

  // A slot holds the products of the strip's columns, then each of these.
  Index vectors, weights, sparse, size;
  Index d, p, cols, width, stride;
  Index first_partner, partners;  // the strip's columns that sparse ones are multiplied by
};

class Summer {
 public:
  Summer(const Kernels& kernels, const MixedPlan& plan, const Sums& at)
      : chunk(kernels, plan),
        plan_(plan),
        kernels_(kernels),
        at_(at),
        columns_(kernels, plan, at.first_partner, at.partners) {}

  template <class Multiply>
  void add(Index index, double* slot, Levels* levels, Multiply multiply) {
    const auto totals = chunk.weigh(index * plan_.chunk, plan_.chunk, MixedChunk::Factor::root);
    levels ? chunk.read(*levels) : chunk.read(MixedChunk::Order::sorted);
    chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
      multiply(strip);
      double* vectors = slot + at_.vectors;
      kernels_.strip_sums(strip, &chunk.factors[row], vectors, vectors + at_.cols);
      if (!levels)
        return columns_.add(strip, count, {}, chunk.entry_rows(row, count), slot + at_.sparse);
      const auto parts = static_cast<Index>(plan_.coded->size());
      if (!parts) return;
      const double* values = levels->ones ? nullptr : &levels->values[row];
      columns_.add(strip, count, {&levels->columns[row], values, parts, levels->count}, {},
                   slot + at_.sparse);
    });
    columns_.finish(slot + at_.sparse);
    slot[at_.weights] = totals.sum;
    slot[at_.weights + 1] = totals.log_sum;
    slot[at_.weights + 2] = totals.count;
  }

  MixedChunk chunk;

 private:
  const MixedPlan& plan_;
  const Kernels& kernels_;
  const Sums& at_;
  ColumnSums columns_;
};

// The column of [x | y] that a strip holds at `c`.
Index place_of(const MixedPlan& plan, Index c) {
  return c < plan.dense_cols() ? plan.dense[c] : plan.rows.features + c - plan.dense_cols();
}

// Fills all of `out` but `cross`. Returns each column's sum as it was stored.
std::vector<double> finish_vectors(const MixedPlan& plan, const Sums& at, const double* total,
                                   MomentSums& out) {
  const double weight = total[at.weights], *vectors = total + at.vectors;
  // A negative weight made the squares of the roots NaN, and must show in every column.
  const double taint = 0 * vectors[2 * at.cols - 1];
  out.weights = {weight, total[at.weights + 1], total[at.weights + 2]};
  std::vector<double> stored(at.d + plan.rows.y.cols);
  for (Index j = 0; j < at.d; ++j) {
    const double *of_column = total + at.sparse + j * at.width + at.partners + 1,
                 rest = plan.rest[j];
    stored[j] = of_column[-1];
    out.sums[j] = stored[j] - weight * rest;
    out.squares[j] = of_column[0] - rest * (stored[j] + out.sums[j]) + taint;
  }
  for (Index c = 0; c + 1 < at.cols; ++c) {
    const Index j = place_of(plan, c);
    stored[j] = out.sums[j] = vectors[c];
    out.squares[j] = vectors[at.cols + c];
  }
  return stored;
}

// One slab of chunks, and the sums of each.
struct Stage {
  Stage(Index length, Index size) : kept(length), slots(length, size) {}

  std::vector<KeptChunk> kept;
  OwnedMatrix slots;
  Index first = 0, count = 0;
};

// Adds the products of two sparse columns to `cross`, and returns the other sums.
Buffer sum_slabs(Context context, const MixedPlan& plan, const Sums& at, Matrix cross) {
  const Kernels& kernels = context.kernels;
  const Index d = at.d, chunks = plan.chunks();
  const Index numbers = plan.chunk * std::max<Index>(plan.row_size - at.p, 1);
  const Index longest = std::max(kLeastSlabChunks, d * d / kCellsPerSlabNumber / numbers);
  const Index groups = chunks >= kLeastSlabsToSplit * longest && Pairs::allow_two(plan) ? 2 : 1;
  const Index slabs = ceil_div(chunks, groups * longest);
  const Index length = slabs ? ceil_div(chunks, groups * slabs) : 0;
  touch(context, cross);
  std::vector<Pairs> pairs;
  for (Index group = 0; group < groups; ++group)
    pairs.emplace_back(context, plan, cross, group > 0);
  const OwnedMatrix totals(groups, at.size);
  PerWorker<Summer> summers(context.team);
  const double cost =
      plan.cost(plan.row_size) / static_cast<double>(std::max<Index>(groups * slabs, 1));
  Pipeline{groups, slabs, length, 1 + pairs[0].tasks(), cost}.run(
      context.team, [&] { return Stage(length, at.size); },
      [&](Stage& stage, Index group, Index slab) {
        stage.first = (group * slabs + slab) * length;
        stage.count = std::clamp<Index>(chunks - stage.first, 0, length);
      },
      [&](Stage& stage, Index part, int worker) {
        if (part >= stage.count) return;
        Summer& summer = summers.get(worker, kernels, plan, at);
        KeptChunk& kept = stage.kept[part];
        double* slot = stage.slots[part];
        std::fill_n(slot, at.size, 0.0);
        summer.add(stage.first + part, slot, plan.coded ? &kept.levels : nullptr, [&](Strip strip) {
          if (at.p) kernels.strip_gram(strip, at.p, slot, at.stride, {});
        });
        if (!plan.coded) kept.list(summer.chunk, d);
      },
      [&](const Stage& stage, Index group, Index task, int worker) {
        if (task) return pairs[group].add(stage.kept.data(), stage.count, task - 1, worker);
        for (Index part = 0; part < stage.count; ++part) {
          kernels.axpy(1, stage.slots[part], totals[group], at.size);
        }
      });
  Buffer total(at.size);
  for (Index group = 0; group < groups; ++group) {
    kernels.axpy(1, totals[group], total.data(), at.size);
    pairs[group].finish();
  }
  return total;
}

}  // namespace

void mixed_moments(Context context, const MixedRows& rows, const double* origin, bool centre,
                   MomentSums& out) {
  const MixedPlan plan(context, rows, origin);
  const Sums at(plan, true, rows.y.cols);
  const Index d = at.d, cols = d + rows.y.cols;
  const Buffer total = sum_slabs(context, plan, at, out.cross);
  const std::vector<double> stored = finish_vectors(plan, at, total.data(), out);
  const auto cell = [&](Index i, Index j) -> double& {
    return out.cross[std::max(i, j)][lesser(i, j)];
  };
  for (Index j = 0; j < d; ++j) {
    const double* of_column = &total[at.sparse + j * at.width];
    for (Index c = 0; c + 1 < at.cols; ++c) cell(j, place_of(plan, c)) += of_column[c];
    cell(j, j) += of_column[at.cols];
  }
  for (Index c = 0; c + 1 < at.cols; ++c) {
    for (Index b = 0; b < lesser(c + 1, at.p); ++b) {
      cell(place_of(plan, c), plan.dense[b]) += total[c * at.stride + b];
    }
  }
  // Centred products do not depend on the origin. The others lose s r' + r (s - w r)'.
  const double weight = out.weights.sum;
  context.team.run(ceil_div(cols, kCentreRows), cost_of(cols * d), [&](Index block, int) {
    for (Index i = block * kCentreRows; i < lesser(cols, (block + 1) * kCentreRows); ++i) {
      const Index count = lesser(i + 1, d);
      if (centre && weight > 0) {
        context.kernels.axpy(-stored[i] / weight, stored.data(), out.cross[i], count);
      } else {
        context.kernels.axpy(-stored[i], plan.rest.data(), out.cross[i], count);
        if (i < d) context.kernels.axpy(-plan.rest[i], out.sums, out.cross[i], count);
      }
    }
  });
  mirror(context, out.cross.block(0, 0, d, d));
}

void mixed_column_moments(Context context, const MixedRows& rows, const double* origin,
                          MomentSums& out) {
  const MixedPlan plan(context, rows, origin);
  const Index targets = out.cross.cols;
  const Sums at(plan, false, targets);
  PerWorker<Summer> summers(context.team);
  const Buffer total = reduce_sum(
      context, plan.chunks(), plan.cost(0), at.size, [&](Index index, int worker, double* slot) {
        summers.get(worker, context.kernels, plan, at).add(index, slot, nullptr, [&](Strip strip) {
          if (!targets) return;
          context.kernels.strip_dots(strip, columns_of(strip, at.p, targets), slot, at.stride, {});
        });
      });
  finish_vectors(plan, at, total.data(), out);
  for (Index t = 0; t < targets; ++t) {
    for (Index j = 0; j < at.d; ++j) {
      out.cross[j][t] = total[at.sparse + j * at.width + t] - plan.rest[j] * out.sums[at.d + t];
    }
    for (Index c = 0; c + 1 < at.cols; ++c) {
      out.cross[place_of(plan, c)][t] = total[c * at.stride + t];
    }
  }
}

}  // namespace gramfit
