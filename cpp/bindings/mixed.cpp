// The passes over a mixed table.
#include "core/mixed/mixed.hpp"

#include "bindings/engine.hpp"
#include "bindings/mixed_view.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;

// For a pass that reads only x.
const double* shift_of(const MixedView& view, handle shift) {
  require(view.rows.y.cols == 0, "y", "must have no columns");
  return view.origin(shift);
}

template <class Pass>
py::tuple mixed_sums(const Engine& engine, const MixedView& view, Index width, Pass pass) {
  const Output cross(view.cols(), width), vectors(2, view.cols());
  MomentSums sums{cross.matrix, vectors.matrix[0], vectors.matrix[1], {}};
  engine.run([&](Context context) { pass(context, sums); });
  const WeightTotals totals = sums.weights;
  return py::make_tuple(cross.array, vectors.array, totals.sum, totals.count, totals.log_sum);
}

py::tuple all_moments(const Engine& engine, const py::tuple& rows, handle origin, bool centre) {
  const MixedView view(rows);
  const double* shift = view.origin(origin);
  return mixed_sums(engine, view, view.rows.features, [&](Context context, MomentSums& sums) {
    mixed_moments(context, view.rows, shift, centre, sums);
  });
}

py::tuple column_moments(const Engine& engine, const py::tuple& rows, handle origin,
                         Index partners) {
  const MixedView view(rows);
  const double* shift = view.origin(origin);
  require(0 <= partners && partners <= view.rows.y.cols, "partners", "is out of range");
  return mixed_sums(engine, view, partners, [&](Context context, MomentSums& sums) {
    mixed_column_moments(context, view.rows, shift, sums);
  });
}

py::tuple exact_sums(const Engine& engine, const py::tuple& rows, handle origin, handle hi,
                     handle lo, handle targets, bool keep) {
  const MixedView view(rows);
  const Index d = view.rows.features;
  const double* shift = view.origin(origin);
  const Matrix high = matrix_of(hi, "hi", kAny, d + 1), low = matrix_of(lo, "lo", high.rows, d + 1);
  std::vector<ExactModel> models;
  for (const Index target : indices_of(targets, "targets", high.rows, -1, view.cols())) {
    const auto m = static_cast<Index>(models.size());
    models.push_back({high[m], low[m], high[m][d], low[m][d], target});
  }
  const Output sum_hi(high.rows, d + 2), sum_lo(high.rows, d + 2);
  const Output residuals(keep ? high.rows : 0, view.rows.count);
  engine.run([&](Context context) {
    mixed_residual_sums(context, view.rows, shift, models, sum_hi.matrix, sum_lo.matrix,
                        residuals.matrix);
  });
  return py::make_tuple(sum_hi.array, sum_lo.array, residuals.array);
}

py::tuple slopes(const Engine& engine, const py::tuple& rows, handle origin, handle targets,
                 handle coef) {
  const MixedView view(rows);
  const double* shift = view.origin(origin);
  const Matrix point = matrix_of(coef, "coef", kAny, view.rows.features);
  const auto aims = indices_of(targets, "targets", point.rows, -1, view.rows.y.cols);
  Output out(point.rows, point.cols), squares(1, point.rows);
  engine.run([&](Context context) {
    mixed_gradient(context, view.rows, shift, aims.data(), point, out.matrix, squares.matrix.data);
  });
  return py::make_tuple(out.array, squares.array.reshape({point.rows}));
}

void steps(const Engine& engine, const py::tuple& rows, handle origin, handle targets, Index size,
           double mean_weight, const py::tuple& step, const py::tuple& state) {
  const MixedView view(rows);
  const double* shift = view.origin(origin);
  const Matrix coef = matrix_of(state[0], "coef", kAny, view.rows.features, Access::write);
  const auto like = [&](int i, Access access) {
    return matrix_of(state[i], "state", coef.rows, coef.cols, access);
  };
  const Matrix velocity = like(1, Access::write), total = like(2, Access::write);
  const Matrix anchor = like(3, Access::read);
  const auto aims = indices_of(targets, "targets", coef.rows, -1, view.rows.y.cols);
  const StepRule rule{doubles_of(step[0], "rates", coef.rows),
                      doubles_of(step[1], "scale", coef.cols), step[2].cast<double>(),
                      step[3].cast<double>()};
  require(size > 0, "size", "must be positive");
  const Minibatches batches{nullptr, view.rows.count, lesser(size, view.rows.count), mean_weight};
  engine.run([&](Context context) {
    mixed_batches(context, view.rows, shift, aims.data(), batches, rule, anchor, coef, velocity,
                  total);
  });
}

py::array predictions(const Engine& engine, const py::tuple& rows, handle origin, handle models,
                      handle bias) {
  const MixedView view(rows);
  const Matrix coef = matrix_of(models, "models", kAny, view.rows.features);
  const double *shift = shift_of(view, origin), *level = doubles_of(bias, "bias", coef.rows);
  const Output out(coef.rows, view.rows.count, Output::Fill::nothing);
  engine.run(
      [&](Context context) { mixed_project(context, view.rows, shift, coef, level, out.matrix); });
  return out.array;
}

py::array row_norms(const Engine& engine, const py::tuple& rows, handle origin, handle scale) {
  const MixedView view(rows);
  const double *shift = shift_of(view, origin), *by = doubles_of(scale, "scale", view.cols());
  Output out(1, view.rows.count, Output::Fill::nothing);
  engine.run([&](Context context) { mixed_norms(context, view.rows, shift, by, out.matrix.data); });
  return out.array.reshape({view.rows.count});
}

py::array forms(const Engine& engine, const py::tuple& rows, handle origin, handle form) {
  const MixedView view(rows);
  const double* shift = shift_of(view, origin);
  const Matrix by = matrix_of(form, "form", view.cols() + 1, view.cols() + 1);
  Output out(1, view.rows.count, Output::Fill::nothing);
  engine.run([&](Context context) { mixed_forms(context, view.rows, shift, by, out.matrix.data); });
  return out.array.reshape({view.rows.count});
}

py::tuple gapped_rows(const Engine& engine, const py::tuple& rows) {
  const MixedView view(rows);
  py::array_t<bool> gaps(view.rows.count);
  py::array_t<Index> counts(view.cols() + 1);
  bool* flags = gaps.mutable_data();
  Index* tally = counts.mutable_data();
  std::fill_n(tally, counts.size(), 0);
  engine.run([&](Context context) { mixed_gaps(context, view.rows, flags, tally); });
  return py::make_tuple(gaps, counts);
}

py::array sums_by_group(const Engine& engine, const py::tuple& rows, handle origin, handle groups,
                        Index count) {
  const MixedView view(rows);
  const double* shift = shift_of(view, origin);
  const auto codes = indices_of(groups, "groups", view.rows.count, -1, count);
  const Output out(count, view.cols());
  engine.run([&](Context context) {
    mixed_group_sums(context, view.rows, shift, codes.data(), out.matrix);
  });
  return out.array;
}

}  // namespace

void bind_mixed(py::class_<Engine>& engine) {
  engine.def("mixed_moments", all_moments)
      .def("mixed_column_moments", column_moments)
      .def("mixed_residual_sums", exact_sums)
      .def("mixed_gradient", slopes)
      .def("mixed_batches", steps)
      .def("mixed_project", predictions)
      .def("mixed_norms", row_norms)
      .def("mixed_forms", forms)
      .def("mixed_gaps", gapped_rows)
      .def("mixed_group_sums", sums_by_group);
}

}  // namespace gramfit::bindings
