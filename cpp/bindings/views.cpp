#include "bindings/views.hpp"

#include <string>

namespace gramfit::bindings {
namespace {

// A broadcast view can be far larger than memory. Below this, no size computed from one overflows.
constexpr Index kLongestAxis = Index{1} << 48;
constexpr char kForeignOrder = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<';

py::array array_of(py::handle source, const char* name, int dimensions) {
  if (!py::isinstance<py::array>(source)) {
    throw py::type_error(std::string(name) + " must be a NumPy array");
  }
  auto array = py::reinterpret_borrow<py::array>(source);
  require(array.ndim() == dimensions, name, "has the wrong number of dimensions");
  for (int axis = 0; axis < dimensions; ++axis) {
    require(array.shape(axis) <= kLongestAxis, name, "is too large");
  }
  return array;
}

Dtype dtype_of(const py::array& array, const char* name) {
  struct Known {
    char kind;
    int size;
    Dtype dtype;
  };
  static constexpr Known kKnown[] = {
      {'f', 8, Dtype::f64}, {'f', 4, Dtype::f32}, {'i', 8, Dtype::i64},    {'i', 4, Dtype::i32},
      {'i', 2, Dtype::i16}, {'i', 1, Dtype::i8},  {'u', 8, Dtype::u64},    {'u', 4, Dtype::u32},
      {'u', 2, Dtype::u16}, {'u', 1, Dtype::u8},  {'b', 1, Dtype::boolean}};
  const py::dtype dtype = array.dtype();
  if (dtype.byteorder() != kForeignOrder) {
    for (const Known& known : kKnown) {
      if (known.kind == dtype.kind() && known.size == dtype.itemsize()) return known.dtype;
    }
  }
  throw py::type_error(std::string(name) + " has a dtype that the core does not read");
}

Column first_column(const py::array& array, const char* name) {
  return {static_cast<const char*>(array.data()), array.strides(0), dtype_of(array, name)};
}

void require_size(Index actual, Index wanted, const char* name) {
  require(wanted == kAny || actual == wanted, name, "has the wrong shape");
}

void* dense_data(const py::array& array, const char* name, Dtype dtype, Access access) {
  if (dtype_of(array, name) != dtype) {
    throw py::type_error(std::string(name) + " has the wrong dtype");
  }
  require(array.flags() & py::array::c_style, name, "must be C-contiguous");
  require(reinterpret_cast<std::uintptr_t>(array.data()) % 8 == 0, name, "must be aligned");
  require(access == Access::read || array.writeable(), name, "must be writeable");
  return const_cast<void*>(array.data());
}

}  // namespace

void require(bool condition, const char* name, const char* problem) {
  if (!condition) throw py::value_error(std::string(name) + " " + problem);
}

TableView::TableView(py::handle source, const char* name, Index rows) {
  if (!py::isinstance<py::tuple>(source)) {
    const py::array array = array_of(source, name, 2);
    require_size(array.shape(0), rows, name);
    table = {array.shape(0), array.shape(1), first_column(array, name), array.strides(1), nullptr};
    return;
  }
  for (const py::handle item : source) {
    const py::array array = array_of(item, name, 1);
    require_size(array.shape(0), rows, name);
    rows = array.shape(0);
    columns_.push_back(first_column(array, name));
  }
  require(!columns_.empty(), name, "has no columns");
  table = {rows, static_cast<Index>(columns_.size()), columns_[0], 0, columns_.data()};
}

RowsView::RowsView(py::handle x, py::handle y, py::handle weights)
    : x_(x, "x"), y_(y, "y", x_.table.rows) {
  rows = {x_.table, y_.table, Table{}};
  if (weights.is_none()) return;
  const py::array array = array_of(weights, "weights", 1);
  require_size(array.shape(0), rows.count(), "weights");
  rows.weights = {rows.count(), 1, first_column(array, "weights"), 0, nullptr};
}

Matrix matrix_of(py::handle source, const char* name, Index rows, Index cols, Access access) {
  const py::array array = array_of(source, name, 2);
  require_size(array.shape(0), rows, name);
  require_size(array.shape(1), cols, name);
  auto* data = static_cast<double*>(dense_data(array, name, Dtype::f64, access));
  return {data, array.shape(0), array.shape(1), array.shape(1)};
}

Matrix square_of(py::handle source, const char* name) {
  const Matrix matrix = matrix_of(source, name, kAny, kAny);
  require(matrix.rows == matrix.cols, name, "must be square");
  return matrix;
}

double* doubles_of(py::handle source, const char* name, Index size) {
  const py::array array = array_of(source, name, 1);
  require_size(array.shape(0), size, name);
  return static_cast<double*>(dense_data(array, name, Dtype::f64, Access::read));
}

Index* integers_of(py::handle source, const char* name, Index size, Access access) {
  const py::array array = array_of(source, name, 1);
  require_size(array.shape(0), size, name);
  return static_cast<Index*>(dense_data(array, name, Dtype::i64, access));
}

std::vector<Index> indices_of(py::handle source, const char* name, Index size, Index low,
                              Index high) {
  const Index* data = integers_of(source, name, size);
  std::vector<Index> indices(data, data + py::len(source));
  const auto inside = [=](Index i) { return low <= i && i < high; };
  require(std::all_of(indices.begin(), indices.end(), inside), name, "has an index out of range");
  return indices;
}

Output::Output(Index rows, Index cols, Fill fill)
    : array(py::module_::import("numpy").attr(fill == Fill::zeros ? "zeros" : "empty")(
          py::make_tuple(rows, cols))),
      matrix{static_cast<double*>(array.mutable_data()), rows, cols, cols} {}

}  // namespace gramfit::bindings
