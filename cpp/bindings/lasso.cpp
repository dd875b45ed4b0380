#include "core/solvers/lasso.hpp"

#include "bindings/engine.hpp"
#include "core/dense/column_products.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;

// `vectors` has a row for each vector of a LassoProgram, then the start and the probe.
py::tuple lasso(const Engine& engine, handle gram, handle vectors, handle penalties, double noise,
                double linear_error, double slack) {
  const Matrix square = square_of(gram, "gram"), v = matrix_of(vectors, "vectors", 9, square.rows);
  const double* levels = doubles_of(penalties, "penalties", kAny);
  const auto count = static_cast<Index>(py::len(penalties));
  const Output x(count, square.rows), products(count, square.rows);
  py::array_t<double> errors(count);
  py::array_t<Index> tied(count), steps(count);
  const LassoProgram program{square, v[0], v[1],  v[2],         v[3], v[4],
                             v[5],   v[6], noise, linear_error, slack};
  const LassoPoints out{x.matrix, products.matrix, errors.mutable_data(), tied.mutable_data(),
                        steps.mutable_data()};
  engine.run([&](Context context) { solve_lasso(context, program, levels, v[7], v[8], out); });
  return py::make_tuple(x.array, products.array, errors, tied, steps);
}

py::array column_products(const Engine& engine, handle x, handle y, handle weights, handle shift) {
  const RowsView view(x, y, weights);
  const double* by = doubles_of(shift, "shift", view.rows.x.cols);
  const Output out(view.rows.y.cols, view.rows.x.cols);
  engine.run([&](Context context) { add_column_products(context, view.rows, by, out.matrix); });
  return out.array;
}

}  // namespace

void bind_lasso(py::class_<Engine>& engine) {
  engine.def("lasso", lasso).def("column_products", column_products);
}

}  // namespace gramfit::bindings
