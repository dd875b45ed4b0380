// The products of a mixed table fall into three blocks. Those of two dense columns go to the strip
// kernels. Those of a sparse and a dense one are sums by column. Both are summed a chunk to a task.
// Those of two sparse columns would need d by d numbers for each thread, so they are split by
// output, a slab of chunks at a time: see mixed_pairs.hpp.
#include "core/mixed_pairs.hpp"
#include "core/product.hpp"
#include "core/reduce.hpp"

namespace gramfit {
namespace {

// A slab is at least this long, and long enough to repay one sweep of the output.
constexpr Index kLeastSlabChunks = 4;
constexpr Index kCellsPerSlabNumber = 10;
constexpr Index kCentreRows = 64;
constexpr Index kMostUnrolled = 8;

typedef double Two __attribute__((vector_size(16), may_alias));

// Calls visit(count), with a constant if it is from 1 to kMost.
template <Index kMost, class Visit>
void with_constant(Index count, Visit visit) {
  if constexpr (kMost == 0) {
    visit(count);
  } else {
    count == kMost ? visit(std::integral_constant<Index, kMost>{})
                   : with_constant<kMost - 1>(count, visit);
  }
}

// For each sparse column, the sums of its products with some columns of a strip, then with itself.
class ColumnSums {
 public:
  ColumnSums(const MixedPlan& plan, const std::vector<Index>& partners)
      : partners_(partners),
        width_(width_for(partners)),
        run_(plan.rows.features * width_),
        across_(plan.strip * width_),
        terms_(plan.rows.features) {}

  // Wide rows of sums fill whole cache lines.
  static Index width_for(const std::vector<Index>& partners) {
    const Index width = static_cast<Index>(partners.size()) + 1;
    return round_up(width, width > 4 ? 8 : 4);
  }

  // Adds the rows of a strip, where each(i, take) calls take(value, column) for a row's entries.
  template <class Each>
  void add(Strip strip, Index count, Each each, double* out) {
    with_constant<kMostUnrolled>(own() / 2, [&](auto twos) { add(strip, count, each, twos, out); });
  }

  void finish(double* out) {
    for (Index j = 0; j < static_cast<Index>(terms_.size()); ++j) {
      if (terms_[j]) end_run(j, out);
    }
  }

 private:
  Index own() const { return static_cast<Index>(partners_.size()); }

  template <class Each, class Count>
  void add(Strip strip, Index count, Each each, Count twos, double* out) {
    const Index width = width_;
    double *run = run_.data(), *across = across_.data();
    std::int32_t* terms = terms_.data();
    for (Index c = 0; c < own(); c += 2) {
      const double* a = strip.data + partners_[c] * strip.stride;
      const double* b = strip.data + partners_[lesser(c + 1, own() - 1)] * strip.stride;
      const double used = c + 1 < own();
      for (Index i = 0; i < count; ++i) {
        *reinterpret_cast<Two*>(across + i * width + c) = Two{a[i], b[i] * used};
      }
    }
    const Two square = own() % 2 ? Two{0, 1} : Two{1, 0};
    for (Index i = 0; i < count; ++i) {
      const Two* from = reinterpret_cast<const Two*>(across + i * width);
      // Stores could change `from`, for all that the compiler knows, but not a copy.
      Two held[kMostUnrolled + 1];
      if constexpr (!std::is_same_v<Count, Index>) {
        for (Index c = 0; c <= twos; ++c) held[c] = from[c];
        from = held;
      }
      each(i, [&](double value, Index j) __attribute__((always_inline)) {
        Two* to = reinterpret_cast<Two*>(run + j * width);
        for (Index c = 0; c < twos; ++c) to[c] += value * from[c];
        to[twos] += value * (from[twos] + value * square);
        if (__builtin_expect(++terms[j] == kRun, 0)) end_run(j, out);
      });
    }
  }

  __attribute__((noinline)) void end_run(Index j, double* out) {
    for (Index at = j * width_; at < (j + 1) * width_; ++at) {
      out[at] += run_[at];
      run_[at] = 0;
    }
    terms_[j] = 0;
  }

  const std::vector<Index>& partners_;
  Index width_;
  Buffer run_, across_;
  std::vector<std::int32_t> terms_;
};

// What each chunk sums. Sparse columns are as stored: their origin is still to be taken off.
struct Sums {
  Sums(const MixedPlan& plan, bool all, Index targets)
      : d(plan.rows.features), p(plan.dense_cols()), cols(plan.strip_cols()) {
    for (Index c = all ? 0 : p; c < p + targets; ++c) partners.push_back(c);
    partners.push_back(cols - 1);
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
  std::vector<Index> partners;
};

class Summer {
 public:
  Summer(const Kernels& kernels, const MixedPlan& plan, const Sums& at)
      : chunk(kernels, plan),
        plan_(plan),
        kernels_(kernels),
        at_(at),
        columns_(plan, at.partners) {}

  template <class Multiply>
  void add(Index index, double* slot, Levels* levels, Multiply multiply) {
    const auto totals = chunk.weigh(index * plan_.chunk, plan_.chunk, MixedChunk::Factor::root);
    levels ? chunk.read(*levels) : chunk.read(MixedChunk::Order::sorted);
    chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
      multiply(strip);
      double* vectors = slot + at_.vectors;
      kernels_.strip_sums(strip, &chunk.factors[row], vectors, vectors + at_.cols);
      if (levels) {
        const Index stride = levels->count, end = stride * static_cast<Index>(plan_.coded->size());
        const std::int32_t* columns = levels->columns.data();
        const auto add = [&](auto value) {
          const auto each = [=](Index i, auto take) {
            for (Index at = row + i; at < end; at += stride) {
              if (columns[at] >= 0) take(value(at), columns[at]);
            }
          };
          columns_.add(strip, count, each, slot + at_.sparse);
        };
        if (levels->ones) return add([](Index) { return 1.0; });
        return add([values = levels->values.data()](Index at) { return values[at]; });
      }
      const auto each = [&](Index i, auto take) { chunk.each_entry(row + i, take); };
      columns_.add(strip, count, each, slot + at_.sparse);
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
    const double *own = total + at.sparse + j * at.width + at.partners.size(), rest = plan.rest[j];
    stored[j] = own[-1];
    out.sums[j] = stored[j] - weight * rest;
    out.squares[j] = own[0] - rest * (stored[j] + out.sums[j]) + taint;
  }
  for (Index c = 0; c + 1 < at.cols; ++c) {
    const Index j = place_of(plan, c);
    stored[j] = out.sums[j] = vectors[c];
    out.squares[j] = vectors[at.cols + c];
  }
  return stored;
}

// Adds the products of two sparse columns to `cross`, and returns the other sums.
Buffer sum_slabs(Context context, const MixedPlan& plan, const Sums& at, Matrix cross) {
  const Index d = at.d;
  const Index wanted =
      d * d / kCellsPerSlabNumber / (plan.chunk * std::max<Index>(plan.row_size - at.p, 1));
  const Index length = lesser(std::max(kLeastSlabChunks, wanted), plan.chunks());
  Pairs pairs(context, plan, length, cross);
  PerWorker<Summer> summers(context.team);
  Buffer total(at.size);
  for (Index first = 0; first < plan.chunks(); first += length) {
    const Index count = lesser(length, plan.chunks() - first);
    const double cost = plan.cost(plan.row_size) * static_cast<double>(count) / plan.chunks();
    const Buffer sums =
        reduce_sum(context, count, cost, at.size, [&](Index index, int worker, double* slot) {
          Summer& summer = summers.get(worker, context.kernels, plan, at);
          summer.add(first + index, slot, pairs.levels(index), [&](Strip strip) {
            if (at.p) context.kernels.strip_gram(strip, at.p, slot, at.stride, {});
          });
          pairs.keep(index, summer.chunk);
        });
    context.kernels.axpy(1, sums.data(), total.data(), at.size);
    pairs.add(count, cost);
  }
  pairs.finish();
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
    const double* own = &total[at.sparse + j * at.width];
    for (Index c = 0; c + 1 < at.cols; ++c) cell(j, place_of(plan, c)) += own[c];
    cell(j, j) += own[at.cols];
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
