#include "core/solvers/many.hpp"

#include "bindings/engine.hpp"

namespace gramfit::bindings {
namespace {

// Past these, scratch space could not be had, and its size might overflow.
constexpr Index kMostLaneColumns = 1 << 15;
constexpr Index kMostSuffixes = 1 << 16;

LaneShape lane_shape(Index features, Index targets, Index parts) {
  require(0 <= features && features <= kMostLaneColumns, "features", "is out of range");
  require(1 <= targets && targets <= kMostLaneColumns, "targets", "is out of range");
  require(1 <= parts && parts <= 3, "parts", "must be 1, 2 or 3");
  return {features, features + targets};
}

SolveRule solve_rule(LaneShape shape, const py::tuple& rule) {
  require(rule.size() == 13, "rule", "must have 13 fields");
  const auto number = [&](int i) { return rule[i].cast<double>(); };
  const bool intercept = rule[0].cast<bool>();
  const Index width = result_width(shape, intercept, rule[1].cast<int>());
  return {shape,
          intercept,
          width,
          number(2),
          number(3),
          number(4),
          number(5),
          number(6),
          number(7),
          number(8),
          number(9),
          number(10),
          rule[11].cast<bool>(),
          rule[12].is_none() ? nullptr : doubles_of(rule[12], "rounding", shape.features)};
}

OrderedRows ordered_rows(const Rows& rows, py::handle order, py::handle growth) {
  OrderedRows ordered{rows, nullptr, rows.count()};
  if (!order.is_none()) {
    ordered.order = integers_of(order, "order", kAny);
    ordered.places = static_cast<Index>(py::len(order));
  }
  if (!growth.is_none()) {
    require(py::isinstance<py::tuple>(growth) && py::len(growth) == 2, "growth", "must be a pair");
    const auto pair = py::reinterpret_borrow<py::tuple>(growth);
    ordered.growth = {integers_of(pair[0], "doublings", ordered.places),
                      doubles_of(pair[1], "fraction", ordered.places)};
  }
  return ordered;
}

// Some columns of a matrix of float64, such as one field of a table of results.
Matrix field_of(py::handle source, const char* name, Index rows, Index cols) {
  require(py::isinstance<py::array_t<double>>(source), name, "must be an array of float64");
  const auto array = py::reinterpret_borrow<py::array>(source);
  require(array.ndim() == 2 && array.shape(1) == cols && (rows == kAny || array.shape(0) == rows),
          name, "has the wrong shape");
  constexpr Index kSize = sizeof(double);
  const bool aligned = reinterpret_cast<std::uintptr_t>(array.data()) % kSize == 0;
  require(aligned && array.strides(0) % kSize == 0 && (cols < 2 || array.strides(1) == kSize), name,
          "must have aligned, contiguous rows");
  auto* data = static_cast<double*>(const_cast<void*>(array.data()));
  return {data, array.shape(0), cols, array.strides(0) / kSize};
}

std::vector<Run> runs_of(py::handle starts, py::handle stops, Index count, Index places) {
  const std::vector<Index> low = indices_of(starts, "starts", count, 0, places + 1);
  const auto size = static_cast<Index>(low.size());
  const std::vector<Index> high = indices_of(stops, "stops", size, 0, places + 1);
  std::vector<Run> runs(size);
  for (Index i = 0; i < size; ++i) {
    require(low[i] <= high[i], "stops", "must not precede starts");
    runs[i] = {low[i], high[i]};
  }
  return runs;
}

py::tuple sort_by_code(const Engine& engine, py::handle codes, Index count) {
  const Index* data = integers_of(codes, "codes", kAny);
  require(0 <= count && count < Index{1} << 48, "count", "is out of range");
  const auto rows = static_cast<Index>(py::len(codes));
  const py::object empty = py::module_::import("numpy").attr("empty");
  const py::object order = empty(rows, "int64"), starts = empty(count + 1, "int64");
  Index *places = integers_of(order, "order", rows), *first = integers_of(starts, "starts", kAny);
  engine.run([&](Context context) { sort_codes(context, data, rows, count, places, first); });
  return py::make_tuple(order, starts);
}

py::array moments_of_runs(const Engine& engine, py::handle x, py::handle y, py::handle weights,
                          py::handle order, py::handle starts, py::handle stops, Index parts,
                          py::handle growth) {
  const RowsView view(x, y, weights);
  const LaneShape shape = lane_shape(view.rows.x.cols, view.rows.y.cols, parts);
  const OrderedRows rows = ordered_rows(view.rows, order, growth);
  const std::vector<Run> runs = runs_of(starts, stops, kAny, rows.places);
  const Output out(static_cast<Index>(runs.size()), state_size(shape) * parts,
                   Output::Fill::nothing);
  engine.run([&](Context context) { run_moments(context, rows, runs, parts, out.matrix); });
  return out.array;
}

py::array merge_states(const Engine& engine, py::handle a, py::handle b, Index features,
                       Index targets, Index parts) {
  const LaneShape shape = lane_shape(features, targets, parts);
  const Matrix first = matrix_of(a, "a", kAny, state_size(shape) * parts);
  const Matrix second = matrix_of(b, "b", first.rows, first.cols);
  const Output out(first.rows, first.cols, Output::Fill::nothing);
  engine.run(
      [&](Context context) { merge_moments(context, shape, parts, first, second, out.matrix); });
  return out.array;
}

py::array solve_states(const Engine& engine, py::handle states, const py::tuple& given,
                       Index features, Index targets, Index parts) {
  const SolveRule rule = solve_rule(lane_shape(features, targets, parts), given);
  const Matrix moments = matrix_of(states, "states", kAny, state_size(rule.shape) * parts);
  const Output out(moments.rows, rule.width, Output::Fill::nothing);
  engine.run([&](Context context) { solve_moments(context, rule, parts, moments, out.matrix); });
  return out.array;
}

py::array solve_tiles(const Engine& engine, py::handle x, py::handle y, py::handle weights,
                      py::handle order, const py::tuple& given, py::handle middles,
                      const py::tuple& given_rule, Index parts, py::handle results,
                      py::handle growth) {
  const RowsView view(x, y, weights);
  const SolveRule rule =
      solve_rule(lane_shape(view.rows.x.cols, view.rows.y.cols, parts), given_rule);
  const OrderedRows rows = ordered_rows(view.rows, order, growth);
  require(given.size() == 6, "tiles", "must have 6 fields");
  const auto window = given[4].cast<Index>();
  require(1 <= window && window <= rows.places + 1, "window", "is out of range");
  const WindowStarts starts{
      window, given[5].is_none() ? nullptr : integers_of(given[5], "first", rows.places)};
  const std::vector<Run> ends = runs_of(given[0], given[1], kAny, rows.places);
  const auto count = static_cast<Index>(ends.size());
  const std::vector<Run> back = runs_of(given[2], given[3], count, rows.places);
  std::vector<Tile> tiles;
  for (Index i = 0; i < count; ++i) {
    require(ends[i].start < ends[i].stop, "tiles", "must not be empty");
    const Index base = starts.first ? back[i].start : ends[i].start - window + 1;
    const bool near = base <= back[i].start && back[i].stop - base <= kMostSuffixes;
    require(near || back[i].start == back[i].stop, "tiles", "has rows outside its windows");
    tiles.push_back({ends[i], back[i]});
  }
  Matrix middle{};
  if (!middles.is_none()) {
    middle = matrix_of(middles, "middles", count, state_size(rule.shape) * parts);
  }
  const Matrix out = matrix_of(results, "out", view.rows.count(), rule.width, Access::write);
  const Output worst(count, 2, Output::Fill::nothing);
  engine.run([&](Context context) {
    solve_windows(context, rows, tiles, starts, rule, parts, middle, out, worst.matrix);
  });
  return worst.array;
}

py::tuple windows_of_time(const Engine& engine, py::handle times, py::handle starts,
                          py::handle stops, Index span, Index longest) {
  const Index* ticks = integers_of(times, "times", kAny);
  const auto places = static_cast<Index>(py::len(times));
  require(span > 0 && longest > 0, "span and longest", "must be positive");
  const std::vector<Run> groups = runs_of(starts, stops, kAny, places);
  const py::object first = py::module_::import("numpy").attr("zeros")(places, "int64");
  Index* const found = integers_of(first, "first", places, Access::write);
  const std::vector<Index> tiles =
      engine.run([&](Context) { return time_windows(ticks, groups, span, longest, found); });
  return py::make_tuple(first, py::array_t<Index>(static_cast<Index>(tiles.size()), tiles.data()));
}

py::array predict_rows(const Engine& engine, py::handle x, py::handle codes, py::handle models,
                       py::handle centres, py::handle remainders, bool intercept, Index targets) {
  const TableView view(x, "x");
  const LaneShape shape = lane_shape(view.table.cols, targets, 1);
  const Index* row_codes = integers_of(codes, "codes", view.table.rows);
  const Matrix lines = field_of(models, "models", kAny, targets * (shape.features + intercept));
  Matrix origins{}, rests{};
  if (!centres.is_none()) origins = field_of(centres, "centres", lines.rows, shape.features);
  if (!remainders.is_none()) rests = field_of(remainders, "remainders", lines.rows, targets);
  const Output out(view.table.rows, targets, Output::Fill::nothing);
  engine.run([&](Context context) {
    predict_many(context, view.table, row_codes, lines, origins, rests, intercept, out.matrix);
  });
  return out.array;
}

}  // namespace

void bind_many(py::class_<Engine>& engine) {
  engine.def("sort_codes", sort_by_code)
      .def("run_moments", moments_of_runs)
      .def("merge_moments", merge_states)
      .def("solve_moments", solve_states)
      .def("solve_windows", solve_tiles)
      .def("time_windows", windows_of_time)
      .def("predict_many", predict_rows);
}

}  // namespace gramfit::bindings
