#include "core/dense/scores.hpp"

#include <cmath>

#include "core/base/codes.hpp"
#include "core/base/reduce.hpp"
#include "core/linalg/product.hpp"

namespace gramfit {
namespace {

// Leverages are computed for this many columns of the basis at a time, which skips the zeros of a
// triangular one. It is a multiple of every register tile.
constexpr Index kBasisCols = 6;
// A chunk clears and merges a table of all clusters, so it must have more rows than that by far.
constexpr Index kLeastRowsPerCluster = 32;

// One thread's residuals, a strip at a time.
class ResidualStrip {
 public:
  ResidualStrip(const Kernels& kernels, const Residuals& job, Index most_rows, bool packs)
      : kernels_(kernels),
        job_(job),
        d_(job.rows.x.cols),
        packs_(packs || !is_row_major(job.rows.x)),
        padded_(2, d_),
        z_(packs_ ? d_ + 1 : 0, most_rows),
        vectors_(4, most_rows) {
    std::copy_n(job.origin, d_, padded_[0]);
    for (Index j = 0; j < d_; ++j) padded_[1][j] = -job.model[j];
    std::fill_n(weights(), most_rows, 1.0);
    if (packs_) std::fill_n(z_[0], most_rows, 1.0);
  }

  // In an absent row, the residual and z may hold anything.
  void read(Index row, Index count) {
    const Rows& rows = job_.rows;
    length_ = round_up(count, kernels_.strip_step);
    kernels_.pack_strip(rows.weights, row, count, nullptr, nullptr, vector(0));
    kernels_.pack_strip(rows.y, row, count, job_.origin + d_, nullptr, vector(1));
    double* r = residuals();
    for (Index i = 0; i < count; ++i) r[i] -= job_.model[d_];
    if (!packs_) return kernels_.row_dots(rows.x, row, count, origin(), padded_[1], r);
    const Strip z = columns_of(terms(), 1, d_);
    kernels_.pack_strip(rows.x, row, count, origin(), nullptr, z);
    kernels_.combine(z, {padded_[1], 1, 0}, vector(2), {});
    kernels_.axpy(1, vectors_[2], r, count);
  }

  bool packs() const { return packs_; }
  const double* origin() const { return padded_[0]; }
  double* weights() const { return vectors_[0]; }
  double* residuals() const { return vectors_[1]; }
  Strip terms() const { return z_.strip(length_); }  // [1, z[:d]], if it packs

 private:
  Strip vector(Index j) const { return columns_of(vectors_.strip(length_), j, 1); }

  const Kernels& kernels_;
  const Residuals& job_;
  Index d_, length_ = 0;
  bool packs_;
  OwnedMatrix padded_, z_, vectors_;
};

class ScoreWeigher : public Weigher {
 public:
  ScoreWeigher(const Kernels& kernels, const Residuals& residuals, const ScoreWeights& job,
               Index most_rows, double& greatest)
      : kernels_(kernels),
        job_(job),
        weighted_(residuals.rows.weighted()),
        strip_(kernels, residuals, most_rows, job.power > 0),
        basis_(job.power ? job.to_basis.cols : 0, most_rows),
        ones_(basis_.rows, 1.0),
        greatest_(greatest) {
    for (Index left = 0; left < basis_.rows; left += kBasisCols) {
      const auto is_zero = [&](const double* row) {
        return std::all_of(row + left, row + lesser(left + kBasisCols, basis_.rows),
                           [](double entry) { return entry == 0; });
      };
      Index depth = job.to_basis.rows;
      while (depth > 1 && is_zero(job.to_basis[depth - 1])) --depth;
      depths_.push_back(depth);
    }
  }

  void roots(Index row, Index count, Strip root, WeightTotals* totals) override {
    strip_.read(row, count);
    if (job_.power) leverages(root.data);
    const double greatest =
        kernels_.score_roots({strip_.residuals(), weighted_ ? strip_.weights() : nullptr,
                              1 / job_.unit, job_.power, job_.precision},
                             count, root.data);
    if (greatest > greatest_) greatest_ = greatest;
    std::fill(root.data + count, root.data + root.rows, 0.0);
    totals->sum += kernels_.dot(root.data, root.data, count);
  }

 private:
  void leverages(double* out) {
    const Strip terms = strip_.terms(), u = basis_.strip(terms.rows);
    for (Index left = 0; left < u.cols; left += kBasisCols) {
      kernels_.combine(columns_of(terms, 0, depths_[left / kBasisCols]),
                       {job_.to_basis.data + left, job_.to_basis.stride, 1},
                       columns_of(u, left, lesser(kBasisCols, u.cols - left)), {});
    }
    kernels_.strip_norms(u, ones_.data(), out);
  }

  const Kernels& kernels_;
  const ScoreWeights& job_;
  bool weighted_;
  ResidualStrip strip_;
  OwnedMatrix basis_;
  std::vector<double> ones_;
  std::vector<Index> depths_;
  double& greatest_;
};

class ClusterSummer {
 public:
  ClusterSummer(const Kernels& kernels, const Residuals& job, const Table& codes, Index most_rows)
      : kernels_(kernels),
        x_(job.rows.x),
        codes_(column_of(codes, 0)),
        weighted_(job.rows.weighted()),
        strip_(kernels, job, most_rows, false),
        panel_(strip_.packs() ? kernels.panel_width : 0, most_rows),
        zeros_(kernels.panel_width),
        groups_(most_rows + kGroupsAhead) {}

  // `totals` has two columns, for the count and the sum of w r.
  void add(Index row, Index count, Matrix sums, double* totals) {
    strip_.read(row, count);
    double* factors = strip_.residuals();
    const double* weights = weighted_ ? strip_.weights() : nullptr;
    Index* groups = groups_.data();
    read_groups(codes_, row, count, weights, sums.rows, groups);
    for (Index i = 0; weights && i < count; ++i) factors[i] *= weights[i];
    const auto scatter = [&](const Table& table, Index first, const double* origin, Index left,
                             Lookahead ahead) {
      kernels_.scatter_rows({table, first, count, origin, factors, groups, sums.data + left,
                             sums.stride, left ? nullptr : totals},
                            ahead);
    };
    if (!strip_.packs()) {
      return scatter(x_, row, strip_.origin(), 0, upcoming_.ahead(rows_of(x_), row + count, count));
    }
    const Index width = kernels_.panel_width;
    // With no columns, one round still finds the totals.
    for (Index left = 0; left < std::max<Index>(x_.cols, 1); left += width) {
      const Strip z = columns_of(strip_.terms(), 1 + left, lesser(width, x_.cols - left));
      kernels_.pack_panels(table_of(z.data, count, z.cols, 1, z.stride), 0, nullptr, nullptr,
                           {panel_.data, 0, count, z.cols});
      scatter(table_of(panel_.data, count, width, width, 1), 0, zeros_.data(), left, {});
    }
  }

 private:
  const Kernels& kernels_;
  Table x_;
  Column codes_;
  bool weighted_;
  ResidualStrip strip_;
  OwnedMatrix panel_;
  Buffer zeros_;
  std::vector<Index> groups_;
  PrefetchList upcoming_;
};

}  // namespace

double score_moments(Context context, const Residuals& residuals, const ScoreWeights& weights,
                     MomentSums& out) {
  std::vector<double> greatest(context.team.size());
  const auto make = [&](int worker, Index most_rows) {
    return std::make_unique<ScoreWeigher>(context.kernels, residuals, weights, most_rows,
                                          greatest[worker]);
  };
  moments(context, {rows_of(residuals.rows.x), residuals.origin, nullptr, make}, false, out);
  return *std::max_element(greatest.begin(), greatest.end());
}

void cluster_sums(Context context, const Residuals& residuals, const Table& codes, Matrix out) {
  const Index n = residuals.rows.count(), d = residuals.rows.x.cols, count = out.rows;
  const Index stride = round_up(std::max<Index>(d, 1), context.kernels.panel_width);
  Walk walk = light_walk(residuals.rows.x, n, d + 1);
  // A second chunk, for a second thread, is worth its table with an eighth of the rows.
  const Index least = kLeastRowsPerCluster * count;
  walk.lengthen_chunks(std::clamp(n / 2, least / 8, least));
  PerWorker<ClusterSummer> summers(context.team);
  const Buffer total = reduce_sum(
      context, walk.chunks, cost_of(n * (d + 8), 8), count * (stride + 2),
      [&](Index chunk, int worker, double* slot) {
        ClusterSummer& summer = summers.get(worker, context.kernels, residuals, codes, walk.strip);
        walk.each_strip(chunk, [&](Index row, Index length) {
          summer.add(row, length, {slot, count, d, stride}, slot + count * stride);
        });
      });
  for (Index code = 0; code < count; ++code) {
    std::copy_n(&total[code * stride], d,
                std::copy_n(&total[count * stride + 2 * code], 2, out[code]));
  }
}

}  // namespace gramfit
