// The arguments are the named tuples of gramfit.backends.protocol. Tuples cannot change, so the
// arrays in them outlive the call.
#include "core/solvers/descent.hpp"

#include "bindings/engine.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;

const py::tuple& sized(const py::tuple& fields, const char* name, std::size_t size) {
  require(fields.size() == size, name, "has the wrong number of fields");
  return fields;
}

class RegressionView {
 public:
  RegressionView(const py::tuple& fields, Matrix coef)
      : view_{sized(fields, "problem", 5)[0], fields[1], fields[2]},
        targets_(indices_of(fields[4], "targets", coef.rows, -1, view_.rows.y.cols)) {
    require(coef.cols == view_.rows.x.cols && coef.cols > 0, "coef", "has the wrong shape");
    problem = {view_.rows, doubles_of(fields[3], "origin", view_.rows.cols()), targets_.data()};
  }

  Regression problem{};

 private:
  RowsView view_;
  std::vector<Index> targets_;
};

Matrix like(Matrix coef, handle source, const char* name, Access access = Access::write) {
  return matrix_of(source, name, coef.rows, coef.cols, access);
}

StepRule step_of(const py::tuple& fields, Matrix coef) {
  return {doubles_of(sized(fields, "step", 4)[0], "rates", coef.rows),
          doubles_of(fields[1], "scale", coef.cols), fields[2].cast<double>(),
          fields[3].cast<double>()};
}

Iterates iterates_of(const py::tuple& fields) {
  const Matrix coef = matrix_of(sized(fields, "iterates", 6)[0], "coef", kAny, kAny, Access::write);
  return {coef,
          like(coef, fields[1], "memory"),
          like(coef, fields[2], "gradient"),
          integers_of(fields[3], "streak", coef.rows, Access::write),
          integers_of(fields[4], "status", coef.rows, Access::write),
          integers_of(fields[5], "epochs", coef.rows, Access::write)};
}

template <class MakeSurface>
py::array walk(const Engine& engine, const py::tuple& step, const py::tuple& stop,
               Iterates iterates, Index steps, MakeSurface make_surface) {
  const Matrix coef = iterates.coef;
  const StepRule step_rule = step_of(step, coef);
  const StopRule stop_rule{doubles_of(sized(stop, "stop", 3)[0], "scale", coef.cols),
                           doubles_of(stop[1], "goals", coef.rows),
                           doubles_of(stop[2], "ceilings", coef.rows)};
  const Output losses(steps, coef.rows);
  engine.run([&](Context context) {
    descend(make_surface(context), step_rule, stop_rule, iterates, losses.matrix);
  });
  return losses.array;
}

py::tuple sum_gradient(const Engine& engine, const py::tuple& problem, handle coef) {
  const Matrix point = matrix_of(coef, "coef", kAny, kAny);
  const RegressionView view(problem, point);
  Output out(point.rows, point.cols), squares(1, point.rows);
  engine.run([&](Context context) {
    gradient(context, view.problem, nullptr, view.problem.rows.count(), point, out.matrix,
             squares.matrix.data);
  });
  return py::make_tuple(out.array, squares.array.reshape({point.rows}));
}

py::array on_quadratic(const Engine& engine, const py::tuple& form, const py::tuple& step,
                       const py::tuple& stop, const py::tuple& state, Index steps) {
  const Iterates iterates = iterates_of(state);
  const Index d = iterates.coef.cols;
  const Matrix hessian = matrix_of(sized(form, "form", 3)[0], "hessian", d, d);
  const Matrix linear = like(iterates.coef, form[1], "linear", Access::read);
  const double* constants = doubles_of(form[2], "constants", linear.rows);
  return walk(engine, step, stop, iterates, steps, [&](Context context) {
    return quadratic_surface(context, hessian, linear, constants);
  });
}

py::array on_rows(const Engine& engine, const py::tuple& problem, double total_weight,
                  const py::tuple& step, const py::tuple& stop, const py::tuple& state,
                  Index steps) {
  const Iterates iterates = iterates_of(state);
  const RegressionView view(problem, iterates.coef);
  return walk(engine, step, stop, iterates, steps,
              [&](Context context) { return row_surface(context, view.problem, total_weight); });
}

void on_batches(const Engine& engine, const py::tuple& problem, const py::tuple& batches,
                const py::tuple& step, const py::tuple& state) {
  const Matrix coef = matrix_of(sized(state, "state", 4)[0], "coef", kAny, kAny, Access::write);
  const Matrix velocity = like(coef, state[1], "velocity"), total = like(coef, state[2], "total");
  const Matrix anchor = like(coef, state[3], "anchor", Access::read);
  const RegressionView view(problem, coef);
  const std::vector<Index> order =
      indices_of(sized(batches, "batches", 3)[0], "order", kAny, 0, view.problem.rows.count());
  const auto count = static_cast<Index>(order.size()), size = batches[1].cast<Index>();
  require(size > 0, "size", "must be positive");
  const Minibatches plan{order.data(), count, lesser(size, count), batches[2].cast<double>()};
  const StepRule rule = step_of(step, coef);
  engine.run([&](Context context) {
    descend_batches(context, view.problem, plan, rule, anchor, coef, velocity, total);
  });
}

}  // namespace

void bind_descent(py::class_<Engine>& engine) {
  engine.def("gradient", sum_gradient)
      .def("descend_quadratic", on_quadratic)
      .def("descend_rows", on_rows)
      .def("descend_batches", on_batches);
}

}  // namespace gramfit::bindings
