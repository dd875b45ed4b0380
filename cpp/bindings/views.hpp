// Checked views of NumPy arrays. Nothing is copied or converted: an array of the wrong dtype, shape
// or strides raises, so the core never reads or writes outside one.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <vector>

#include "core/base/rows.hpp"

namespace gramfit::bindings {

namespace py = pybind11;

constexpr Index kAny = -1;
enum class Access { read, write };

void require(bool condition, const char* name, const char* problem);

// A 2-D array of any strides, or a tuple of 1-D columns.
class TableView {
 public:
  TableView() = default;
  TableView(py::handle source, const char* name, Index rows = kAny);
  TableView(const TableView&) = delete;

  Table table{};

 private:
  std::vector<Column> columns_;
};

// x, y and weights, which may be None.
class RowsView {
 public:
  RowsView(py::handle x, py::handle y, py::handle weights);

  Rows rows{};

 private:
  TableView x_, y_;
};

// C-contiguous and aligned.
Matrix matrix_of(py::handle source, const char* name, Index rows, Index cols,
                 Access access = Access::read);
Matrix square_of(py::handle source, const char* name);
double* doubles_of(py::handle source, const char* name, Index size);
Index* integers_of(py::handle source, const char* name, Index size, Access access = Access::read);
// A copy, so that another thread cannot move an index out of [low, high) once it is checked.
std::vector<Index> indices_of(py::handle source, const char* name, Index size, Index low,
                              Index high);

// A new NumPy array and a view of it.
struct Output {
  enum class Fill { nothing, zeros };
  Output(Index rows, Index cols, Fill fill = Fill::zeros);

  py::array array;
  Matrix matrix;
};

}  // namespace gramfit::bindings
