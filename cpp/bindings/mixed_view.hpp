// A checked view of a mixed table. Its rows come as (parts, y, weights, full), and a part as a
// tuple that starts with its kind: see gramfit.backends.native.mixed.
#pragma once

#include <deque>
#include <string>

#include "bindings/views.hpp"
#include "core/mixed/mixed.hpp"

namespace gramfit::bindings {

// Tuples cannot change, so the arrays in them outlive the call.
inline py::tuple tuple_of(py::handle source) {
  require(py::isinstance<py::tuple>(source), "x", "must be made of tuples");
  return py::reinterpret_borrow<py::tuple>(source);
}

class MixedView {
 public:
  explicit MixedView(const py::tuple& given) {
    rows.y = views_.emplace_back(given[1], "y").table;
    rows.count = rows.y.rows;
    if (!given[2].is_none()) rows.weights = column(given[2], "weights", rows.count);
    for (const py::handle part : tuple_of(given[0])) {
      const Index cols = rows.parts.emplace_back(part_of(tuple_of(part))).cols;
      require(0 <= cols && cols <= INT32_MAX - 2 - rows.features, "x", "has too many columns");
      rows.features += cols;
    }
    require(!rows.parts.empty(), "x", "has no parts");
    if (!given[3].is_none()) rows.full = indices_of(given[3], "full", kAny, 0, rows.features);
  }

  Index cols() const { return rows.features + rows.y.cols; }
  const double* origin(py::handle source) const { return doubles_of(source, "origin", cols()); }

  MixedRows rows{};

 private:
  Table column(py::handle source, const char* name, Index size) {
    return views_.emplace_back(py::make_tuple(source), name, size).table;
  }

  Part part_of(const py::tuple& fields) {
    const auto kind = fields[0].cast<std::string>();
    if (kind == "dense") {
      const Table table = views_.emplace_back(fields[1], "x", rows.count).table;
      return {Part::Kind::dense, table.cols, table, {}, {}};
    }
    const auto cols = fields[1].cast<Index>();
    if (kind == "indicators") {
      const Table codes = column(fields[2], "codes", rows.count);
      require(codes.first.dtype != Dtype::f64 && codes.first.dtype != Dtype::f32, "codes",
              "must be integers");
      const Table values = fields[4].is_none() ? Table{} : column(fields[4], "values", rows.count);
      return {Part::Kind::indicators, cols, codes, values,
              indices_of(fields[3], "columns", kAny, -1, cols)};
    }
    const bool by_row = kind == "csr";
    require(by_row || kind == "csc", "x", "has a part of unknown kind");
    require(0 <= cols && cols < INT32_MAX, "x", "has too many columns");
    const Table values = column(fields[2], "data", kAny);
    const Column indices = column(fields[3], "indices", values.rows).first;
    const Index lines = by_row ? rows.count : cols;
    const Column starts = column(fields[4], "indptr", lines + 1).first;
    const Index size = size_of(indices.dtype), first = fields[5].cast<Index>();
    for (const auto& [index, count] :
         {std::pair(indices, values.rows), std::pair(starts, lines + 1)}) {
      const bool typed = index.dtype == (size == 8 ? Dtype::i64 : Dtype::i32);
      const bool aligned = reinterpret_cast<std::uintptr_t>(index.data) % size == 0;
      require(typed && (!count || aligned) && (count < 2 || index.stride == size),
              "indices and indptr", "must be contiguous, and both int32 or both int64");
    }
    require(0 <= first && first <= INT64_MAX / 2, "x", "has a window out of range");
    const Compressed sparse{
        starts.data, indices.data,           size == 8, values.first, values.rows,
        first,       fields[6].cast<Index>()};
    return {by_row ? Part::Kind::csr : Part::Kind::csc, cols, {}, {}, {}, sparse};
  }

  std::deque<TableView> views_;
};

}  // namespace gramfit::bindings
