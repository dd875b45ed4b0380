#include "bindings/engine.hpp"
#include "core/linalg/cholesky.hpp"
#include "core/linalg/eigen.hpp"
#include "core/linalg/product.hpp"
#include "core/linalg/qr.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;

py::array cross_product(const Engine& engine, handle a, handle b) {
  const TableView left(a, "a"), right(b, "b", left.table.rows);
  const Output out(left.table.cols, right.table.cols);
  engine.run([&](Context context) {
    touch(context, out.matrix);
    add_product(context, 1, left.table, right.table, out.matrix);
  });
  return out.array;
}

py::tuple factor(const Engine& engine, handle a, handle boost, handle scale) {
  const Matrix square = square_of(a, "a");
  const double* extra = boost.is_none() ? nullptr : doubles_of(boost, "boost", square.rows);
  const double* by = scale.is_none() ? nullptr : doubles_of(scale, "scale", square.rows);
  const Output lower(square.rows, square.rows);
  const Index bad = engine.run(
      [&](Context context) { return cholesky(context, square.table(), extra, lower.matrix, by); });
  return py::make_tuple(lower.array, bad);
}

void substitute(const Engine& engine, handle lower, handle rows, bool transposed) {
  const Matrix triangle = square_of(lower, "lower");
  const Matrix sides = matrix_of(rows, "rows", kAny, triangle.rows, Access::write);
  engine.run([&](Context context) { solve_lower(context, triangle, transposed, sides); });
}

py::array triangularise(const Engine& engine, handle columns, Index pivoted) {
  const Matrix matrix = matrix_of(columns, "columns", kAny, kAny, Access::write);
  require(0 <= pivoted && pivoted <= matrix.rows, "pivoted", "is out of range");
  py::array_t<Index> order(pivoted);
  Index* data = order.mutable_data();
  engine.run([&](Context context) { pivoted_qr(context, matrix, pivoted, data); });
  return order;
}

py::tuple eigen(const Engine& engine, handle a) {
  const Matrix square = square_of(a, "a");
  Output values(1, square.rows), vectors(square.rows, square.rows);
  engine.run([&](Context context) { eigh(context, square, values.matrix.data, vectors.matrix); });
  return py::make_tuple(values.array.reshape({square.rows}), vectors.array);
}

py::array pseudoinverse(const Engine& engine, handle a, double cutoff) {
  const Matrix square = square_of(a, "a");
  require(cutoff >= 0, "cutoff", "must not be negative");
  const Output inverse(square.rows, square.rows);
  engine.run([&](Context context) { pinv(context, square, cutoff, inverse.matrix); });
  return inverse.array;
}

}  // namespace

void bind_linalg(py::class_<Engine>& engine) {
  engine.def("cross_product", cross_product)
      .def("cholesky", factor)
      .def("solve_lower", substitute)
      .def("pivoted_qr", triangularise)
      .def("eigh", eigen)
      .def("pinv", pseudoinverse);
}

}  // namespace gramfit::bindings
