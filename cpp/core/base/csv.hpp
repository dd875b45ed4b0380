// Splits the plainest rows of delimited text, and converts their numbers, in one reading.
// It declines anything else, such as blank lines, padded numbers or a quote within quotes, so a
// general parser must stand behind it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/context.hpp"

namespace gramfit {

// Cell i is bytes[ends[i], ends[i + 1]), as in Arrow.
struct TextColumn {
  std::vector<std::int32_t> ends{0};
  std::string bytes;
};

// Where a column goes. It may be wanted in both forms, or in neither.
struct CsvColumn {
  double* numbers = nullptr;  // room for each row; NaN where a cell is missing
  TextColumn* text = nullptr;
};

// A last line counts even if it has no end.
Index count_rows(std::string_view data);

// Returns the unwanted cells that have a letter, a line each, or nothing if it declines the data.
// A number is rounded correctly, and is missing if it is empty or one of `nulls`. The data is
// shorter than 2 GB.
std::optional<std::string> parse_plain_rows(std::string_view data, char separator,
                                            const std::vector<CsvColumn>& columns,
                                            const std::vector<std::string>& nulls);

}  // namespace gramfit
