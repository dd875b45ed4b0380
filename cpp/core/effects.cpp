#include "core/effects.hpp"

#include "core/codes.hpp"
#include "core/reduce.hpp"

namespace gramfit {
namespace {

// A chunk clears and merges a table of all levels, so it must have several times as many rows.
// A second chunk, for a second thread, is worth its table with fewer.
Index least_chunk_rows(Index rows, Index levels) {
  return std::clamp(rows / 2, 2 * levels, 8 * levels);
}

class WithinStrip {
 public:
  WithinStrip(const Kernels& kernels, const WithinRows& job, Index most_rows)
      : kernels_(kernels),
        job_(job),
        packed_(1 + round_up(job.rows.cols(), kernels.width), most_rows),
        out_(most_rows * job.rows.cols() + kernels.width) {
    std::fill_n(packed_[0], most_rows, 1.0);
  }

  // Adds the rows to `sums`, unless it is null. With `keep`, returns them, packed.
  const double* run(Index row, Index count, double* sums, bool keep) {
    const Rows& rows = job_.rows;
    const Strip strip = packed_.strip(round_up(count, kernels_.strip_step));
    const auto pack = [&](const Table& table, Index left) {
      kernels_.pack_strip(table, row, count, nullptr, nullptr, columns_of(strip, left, table.cols));
    };
    pack(rows.weights, 0);
    pack(rows.x, 1);
    pack(rows.y, 1 + rows.x.cols);
    const EffectsJob job{columns_of(strip, 1, strip.cols - 1),
                         row,
                         count,
                         rows.count(),
                         rows.cols(),
                         packed_[0],
                         job_.origin,
                         job_.sets.data(),
                         static_cast<Index>(job_.sets.size()),
                         job_.hi.data,
                         job_.lo.data,
                         sums,
                         keep ? out_.data() : nullptr};
    const Lookahead ahead = upcoming_.ahead(rows_of(rows.x), row + count, count);
    if (!kernels_.subtract_effects(job, ahead)) refuse_code();
    return out_.data();
  }

  // The same, but they go to their place in `z`, unless it is null.
  void write(Index row, Index count, double* sums, double* z) {
    const double* own = run(row, count, sums, z != nullptr);
    if (z) std::copy_n(own, count * job_.rows.cols(), z + row * job_.rows.cols());
  }

  const double* weights() const { return packed_[0]; }

 private:
  const Kernels& kernels_;
  const WithinRows& job_;
  OwnedMatrix packed_;  // the weights, then [x | y]
  Buffer out_;
  PrefetchList upcoming_;
};

// For each cluster and target, `stride` numbers: the sums of w r z[:d] and of w r, and the count.
class ScoreStrip {
 public:
  ScoreStrip(const Kernels& kernels, const WithinRows& job, const double* centre, Matrix models,
             Index most_rows)
      : kernels_(kernels),
        within_(kernels, job, most_rows),
        d_(job.rows.x.cols),
        centre_(centre),
        models_(models),
        padded_(1 + models.rows, d_),
        residuals_(most_rows),
        groups_(most_rows + kGroupsAhead) {
    std::copy_n(centre, d_, padded_[0]);
    for (Index t = 0; t < models.rows; ++t) {
      for (Index j = 0; j < d_; ++j) padded_[1 + t][j] = -models[t][j];
    }
  }

  void add(Index row, Index count, const Table& clusters, Matrix sums) {
    const Index d = d_, cols = d + models_.rows, stride = sums.cols / models_.rows;
    const double *z = within_.run(row, count, nullptr, true), *weights = within_.weights();
    double* r = residuals_.data();
    read_groups(column_of(clusters, 0), row, count, weights, sums.rows, groups_.data());
    for (Index i = 0; i < count; ++i) {
      if (groups_[i] >= 0) __builtin_prefetch(sums[groups_[i]], 0, 2);
    }
    const Table x = table_of(z, count, d, cols, 1);
    for (Index t = 0; t < models_.rows; ++t) {
      const double centre = centre_[d + t], constant = models_[t][d];
      for (Index i = 0; i < count; ++i) r[i] = z[i * cols + d + t] - centre - constant;
      kernels_.row_dots(x, 0, count, padded_[0], padded_[1 + t], r);
      for (Index i = 0; i < count; ++i) r[i] *= weights[i];
      double* own = sums.data + t * stride;
      kernels_.scatter_rows({x, 0, count, padded_[0], r, groups_.data(), own, sums.stride, nullptr},
                            {});
      for (Index i = 0; i < count; ++i) {
        if (groups_[i] < 0) continue;
        double* totals = own + groups_[i] * sums.stride + d;
        totals[0] += r[i];
        totals[1] += 1;
      }
    }
  }

 private:
  const Kernels& kernels_;
  WithinStrip within_;
  Index d_;
  const double* centre_;
  Matrix models_;
  OwnedMatrix padded_;
  Buffer residuals_;
  std::vector<Index> groups_;
};

Walk walk_of(const WithinRows& job) {
  return light_walk(job.rows.x, job.rows.count(), job.rows.cols() + 2);
}

double cost_of(const WithinRows& job) {
  return gramfit::cost_of(job.rows.count() * (job.rows.cols() + 8), 15);
}

}  // namespace

void level_sums(Context context, const WithinRows& job, Matrix out, double* z) {
  Walk walk = walk_of(job);
  walk.lengthen_chunks(least_chunk_rows(walk.rows, out.rows));
  PerWorker<WithinStrip> strips(context.team);
  const auto add_chunk = [&](Index chunk, int worker, double* slot) {
    WithinStrip& strip = strips.get(worker, context.kernels, job, walk.strip);
    walk.each_strip(chunk, [&](Index row, Index count) { strip.write(row, count, slot, z); });
  };
  const Index stride = round_up(out.cols, context.kernels.width);
  const Buffer sums = reduce_sum(context, walk.chunks, cost_of(job), out.rows * stride, add_chunk);
  copy_rows(context.team, {sums.data(), out.rows, out.cols, stride}, out);
}

void take_effects(Context context, const WithinRows& job, Matrix out) {
  const Walk walk = walk_of(job);
  PerWorker<WithinStrip> strips(context.team);
  context.team.run(walk.chunks, cost_of(job), [&](Index chunk, int worker) {
    WithinStrip& strip = strips.get(worker, context.kernels, job, walk.strip);
    walk.each_strip(chunk,
                    [&](Index row, Index count) { strip.write(row, count, nullptr, out.data); });
  });
}

void within_scores(Context context, const WithinRows& job, const double* centre, Matrix models,
                   const Table& clusters, Matrix out) {
  const Index d = job.rows.x.cols, stride = round_up(d + 2, context.kernels.width);
  const Index width = models.rows * stride;
  Walk walk = walk_of(job);
  walk.lengthen_chunks(least_chunk_rows(walk.rows, out.rows));
  PerWorker<ScoreStrip> strips(context.team);
  const auto add_chunk = [&](Index chunk, int worker, double* slot) {
    ScoreStrip& strip = strips.get(worker, context.kernels, job, centre, models, walk.strip);
    walk.each_strip(chunk, [&](Index row, Index count) {
      strip.add(row, count, clusters, {slot, out.rows, width, width});
    });
  };
  const Buffer sums = reduce_sum(context, walk.chunks, cost_of(job), out.rows * width, add_chunk);
  side_by_side(context.team, out.rows, out.cols, [&](Index cluster) {
    double* next = out[cluster];
    *next++ = sums[cluster * width + d + 1];
    for (Index t = 0; t < models.rows; ++t) {
      const double* own = &sums[cluster * width + t * stride];
      *next++ = own[d];
      for (Index j = 0; j < d; ++j) *next++ = own[j];
    }
  });
}

}  // namespace gramfit
