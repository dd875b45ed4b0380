#include "bindings/engine.hpp"
#include "core/dense/folds.hpp"
#include "core/dense/gaps.hpp"
#include "core/dense/lagged.hpp"
#include "core/dense/moments.hpp"
#include "core/dense/residual.hpp"
#include "core/dense/rowwise.hpp"
#include "core/dense/scores.hpp"
#include "core/solvers/small_fit.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;

// The outputs of a pass for moments.
struct SumsOutput {
  SumsOutput(Index d, Index cols)
      : cross(cols + 1, d),
        vectors(2, cols),
        sums{cross.matrix, vectors.matrix[0], vectors.matrix[1], {}} {}

  py::tuple tuple() const {
    const WeightTotals totals = sums.weights;
    return py::make_tuple(cross.array, vectors.array, totals.sum, totals.count, totals.log_sum);
  }

  Output cross, vectors;
  MomentSums sums;
};

py::array_t<Index> zero_counts(const Rows& rows) {
  py::array_t<Index> counts(rows.cols() + 2);
  std::fill_n(counts.mutable_data(), counts.size(), 0);
  return counts;
}

py::tuple sum_moments(const Engine& engine, handle x, handle y, handle weights, handle origin,
                      handle lower, bool centre, bool single) {
  const RowsView view(x, y, weights);
  const Index d = view.rows.x.cols, cols = view.rows.cols();
  const MomentJob job{view.rows,
                      doubles_of(origin, "origin", cols),
                      lower.is_none() ? nullptr : matrix_of(lower, "lower", d, d).data,
                      {},
                      single && lower.is_none()};
  SumsOutput out(d, cols);
  engine.run([&](Context context) { moments(context, job, centre, out.sums); });
  return out.tuple();
}

py::list sum_folds(const Engine& engine, handle x, handle y, handle weights, handle origin,
                   handle codes, Index count) {
  const RowsView view(x, y, weights);
  const double* shift = doubles_of(origin, "origin", view.rows.cols());
  const TableView labels(py::make_tuple(codes), "codes", view.rows.count());
  const Column folds = column_of(labels.table, 0);
  require(folds.dtype != Dtype::f64 && folds.dtype != Dtype::f32, "codes", "must be integers");
  require(!view.rows.count() ||
              (codes.attr("min")() >= py::int_(-1) && codes.attr("max")() < py::int_(count)),
          "codes", "has an index out of range");
  std::vector<SumsOutput> outputs;
  std::vector<MomentSums> sums;
  for (Index fold = 0; fold < count; ++fold) {
    sums.push_back(outputs.emplace_back(view.rows.x.cols, view.rows.cols()).sums);
  }
  engine.run([&](Context context) { fold_moments(context, view.rows, shift, folds, sums); });
  py::list found;
  for (Index fold = 0; fold < count; ++fold) {
    outputs[fold].sums.weights = sums[fold].weights;
    found.append(outputs[fold].tuple());
  }
  return found;
}

py::tuple sum_without_gaps(const Engine& engine, handle x, handle y, handle weights,
                           handle origin) {
  const RowsView view(x, y, weights);
  const MomentJob job{view.rows, doubles_of(origin, "origin", view.rows.cols()), nullptr};
  SumsOutput out(view.rows.x.cols, view.rows.cols());
  py::array_t<Index> counts = zero_counts(view.rows);
  Index* tally = counts.mutable_data();
  engine.run([&](Context context) { moments_without_gaps(context, job, true, out.sums, tally); });
  return py::make_tuple(out.tuple(), counts);
}

Residuals residuals_of(const Rows& rows, handle origin, handle model) {
  require(rows.y.cols == 1, "y", "must have one column");
  return {rows, doubles_of(origin, "origin", rows.cols()), doubles_of(model, "model", rows.cols())};
}

py::tuple sum_scores(const Engine& engine, handle x, handle y, handle weights, handle origin,
                     handle model, double unit, handle to_basis, int power, bool precision) {
  const RowsView view(x, y, weights);
  const Index d = view.rows.x.cols;
  const Residuals residuals = residuals_of(view.rows, origin, model);
  const ScoreWeights job{unit, matrix_of(to_basis, "to_basis", d + 1, kAny), power, precision};
  require(0 <= power && power <= 2, "power", "must be 0, 1 or 2");
  SumsOutput out(d, d);
  const double greatest =
      engine.run([&](Context context) { return score_moments(context, residuals, job, out.sums); });
  return py::make_tuple(out.tuple(), greatest);
}

py::array sum_clusters(const Engine& engine, handle x, handle y, handle weights, handle origin,
                       handle model, handle codes, Index count) {
  const RowsView view(x, y, weights);
  const Residuals residuals = residuals_of(view.rows, origin, model);
  const TableView labels(py::make_tuple(codes), "codes", view.rows.count());
  const Output out(count, view.rows.x.cols + 2, Output::Fill::nothing);
  engine.run([&](Context context) { cluster_sums(context, residuals, labels.table, out.matrix); });
  return out.array;
}

// Each row of `hi` and `lo` is a model's coefficients, then its constant.
py::tuple sum_residuals(const Engine& engine, handle x, handle y, handle weights, handle origin,
                        handle hi, handle lo, handle targets, bool keep_rows, bool compensated) {
  const RowsView view(x, y, weights);
  const Index d = view.rows.x.cols, cols = view.rows.cols();
  const double* shift = doubles_of(origin, "origin", cols);
  const Matrix high = matrix_of(hi, "hi", kAny, d + 1), low = matrix_of(lo, "lo", high.rows, d + 1);
  std::vector<ExactModel> models;
  for (const Index target : indices_of(targets, "targets", high.rows, -1, cols)) {
    const auto m = static_cast<Index>(models.size());
    models.push_back({high[m], low[m], high[m][d], low[m][d], target});
  }
  const Output sum_hi(high.rows, d + 2), sum_lo(high.rows, d + 2);
  const Output residuals(keep_rows ? high.rows : 0, view.rows.count());
  engine.run([&](Context context) {
    residual_sums(context, view.rows, shift, models, sum_hi.matrix, sum_lo.matrix, residuals.matrix,
                  compensated);
  });
  return py::make_tuple(sum_hi.array, sum_lo.array, residuals.array);
}

// The result is in the order of `SmallFit` in backends/protocol.py.
py::object fit_at_once(const Engine& engine, handle x, handle y, handle weights, bool intercept,
                       double alpha, handle start, bool terms, double noise, double most_cancelled,
                       double most_contraction, double rss_rounding, double least_sum,
                       Index sample_rows, Index power_steps) {
  const RowsView view(x, y, weights);
  const Index d = view.rows.x.cols, k = view.rows.y.cols;
  const double* first = doubles_of(start, "start", d);
  if (view.rows.count() == 0 || d == 0 || sample_rows < 1) return py::none();
  py::list arrays;
  const auto zeros = [&](auto... shape) {
    py::array_t<double> array(std::vector<py::ssize_t>{shape...});
    arrays.append(array);
    std::fill_n(array.mutable_data(), array.size(), 0.0);
    return array.mutable_data();
  };
  const auto matrix = [&](Index rows, Index cols) {
    return Matrix{zeros(rows, cols), rows, cols, cols};
  };
  const Buffer sums(d + k);
  // Braces evaluate in order.
  SmallFit fit{{matrix(d + k + 1, d), sums.data(), zeros(d + k), {}},
               zeros(d + k),
               zeros(d + k),
               zeros(d),
               matrix(d, d),
               matrix(terms ? d + intercept : 0, d + intercept),
               matrix(k, d),
               zeros(k),
               zeros(k),
               zeros(k)};
  const SmallFitLimits limits{noise,     most_cancelled, most_contraction, rss_rounding,
                              least_sum, sample_rows,    power_steps};
  const auto run = [&](Context context) {
    return fit_small(context, view.rows, intercept, alpha, first, limits, fit);
  };
  if (!engine.run(run)) return py::none();
  const WeightTotals totals = fit.sums.weights;
  return py::tuple(arrays) + py::make_tuple(totals.sum, static_cast<Index>(totals.count),
                                            totals.log_sum, fit.inverse_norm, fit.error,
                                            fit.rss_error);
}

py::array project_rows(const Engine& engine, handle x, handle shift, handle models, handle bias) {
  const TableView view(x, "x");
  const double* by = doubles_of(shift, "shift", view.table.cols);
  const Matrix coef = matrix_of(models, "models", kAny, view.table.cols);
  const double* constants = doubles_of(bias, "bias", coef.rows);
  const Output out(coef.rows, view.table.rows, Output::Fill::nothing);
  engine.run(
      [&](Context context) { project(context, view.table, by, coef, constants, out.matrix); });
  return out.array;
}

py::array norms(const Engine& engine, handle x, handle shift, handle scale) {
  const TableView view(x, "x");
  const double* by = doubles_of(shift, "shift", view.table.cols);
  const double* factor = doubles_of(scale, "scale", view.table.cols);
  Output out(1, view.table.rows, Output::Fill::nothing);
  engine.run(
      [&](Context context) { squared_norms(context, view.table, by, factor, out.matrix.data); });
  return out.array.reshape({view.table.rows});
}

py::tuple search_gaps(const Engine& engine, handle x, handle y, handle weights) {
  const RowsView view(x, y, weights);
  py::array_t<bool> gaps(view.rows.count());
  py::array_t<Index> counts = zero_counts(view.rows);
  Index* tally = counts.mutable_data();
  bool* out = gaps.mutable_data();
  engine.run([&](Context context) { find_gaps(context, view.rows, out, tally); });
  return py::make_tuple(gaps, counts);
}

py::array sum_groups(const Engine& engine, handle x, handle shift, handle factor, handle groups,
                     Index count) {
  const TableView view(x, "x");
  const double* by = doubles_of(shift, "shift", view.table.cols);
  const double* factors = doubles_of(factor, "factor", view.table.rows);
  const std::vector<Index> codes = indices_of(groups, "groups", view.table.rows, 0, count);
  const Output out(count, view.table.cols);
  engine.run([&](Context context) {
    group_sums(context, view.table, by, factors, codes.data(), out.matrix);
  });
  return out.array;
}

py::array sum_moving(const Engine& engine, handle x, handle shift, handle factor, Index span) {
  const TableView view(x, "x");
  const double* by = doubles_of(shift, "shift", view.table.cols);
  const double* factors = doubles_of(factor, "factor", view.table.rows);
  require(span > 0, "span", "must be positive");
  const Index count = std::max<Index>(view.table.rows - span + 1, 0);
  const Output out(view.table.cols + 1, count, Output::Fill::nothing);
  engine.run(
      [&](Context context) { moving_sums(context, view.table, by, factors, span, out.matrix); });
  return out.array;
}

}  // namespace

void bind_passes(py::class_<Engine>& engine) {
  engine.def("moments", sum_moments)
      .def("fold_moments", sum_folds)
      .def("moments_without_gaps", sum_without_gaps)
      .def("score_moments", sum_scores)
      .def("cluster_sums", sum_clusters)
      .def("residual_sums", sum_residuals)
      .def("fit_small", fit_at_once)
      .def("project", project_rows)
      .def("squared_norms", norms)
      .def("find_gaps", search_gaps)
      .def("moving_sums", sum_moving)
      .def("group_sums", sum_groups);
}

}  // namespace gramfit::bindings
