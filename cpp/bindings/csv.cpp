#include "core/base/csv.hpp"

#include "bindings/engine.hpp"

namespace gramfit::bindings {
namespace {

// Returns the numbers, a row for each column; the texts; and the other words. Or None.
py::object parse_csv(const Engine& engine, const py::bytes& given, char separator, int width,
                     py::handle numbers, py::handle texts, const py::tuple& missing) {
  const std::string_view data = given;
  require(data.size() < 1u << 31, "data", "must be shorter than 2 GB");
  require(width > 0 && width < 1 << 24, "width", "must be a count of columns");
  require(std::string_view("\n\r\"").find(separator) == std::string_view::npos, "separator",
          "must not end a line or open a quote");
  const auto as_numbers = indices_of(numbers, "numbers", kAny, 0, width);
  const auto as_text = indices_of(texts, "texts", kAny, 0, width);
  std::vector<std::string> nulls;
  for (const py::handle null : missing) {
    require(py::isinstance<py::bytes>(null), "nulls", "must be bytes");
    nulls.push_back(null.cast<std::string>());
  }
  const Index rows = engine.run([&](Context) { return count_rows(data); });
  // Many short lines under a wide header are declined before room is made for them.
  if (rows * width > static_cast<Index>(data.size()) + 1) return py::none();

  py::array_t<double> values({static_cast<Index>(as_numbers.size()), rows});
  std::vector<TextColumn> cells(as_text.size());
  std::vector<CsvColumn> columns(width);
  for (std::size_t j = 0; j < as_numbers.size(); ++j) {
    require(!columns[as_numbers[j]].numbers, "numbers", "must be distinct");
    columns[as_numbers[j]].numbers = values.mutable_data() + j * rows;
  }
  for (std::size_t j = 0; j < as_text.size(); ++j) {
    require(!columns[as_text[j]].text, "texts", "must be distinct");
    columns[as_text[j]].text = &cells[j];
    cells[j].ends.reserve(rows + 1);
  }
  const auto words =
      engine.run([&](Context) { return parse_plain_rows(data, separator, columns, nulls); });
  if (!words) return py::none();
  py::list packed;
  for (const TextColumn& cell : cells) {
    packed.append(py::make_tuple(py::array_t<std::int32_t>(rows + 1, cell.ends.data()),
                                 py::bytes(cell.bytes)));
  }
  return py::make_tuple(values, packed, py::bytes(*words));
}

}  // namespace

void bind_csv(py::class_<Engine>& engine) { engine.def("parse_csv", parse_csv); }

}  // namespace gramfit::bindings
