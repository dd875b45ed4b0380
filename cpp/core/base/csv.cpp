#include "core/base/csv.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

namespace gramfit {
namespace {

// Where the number that starts at `first` ends, or null if there is none.
const char* read_number([[maybe_unused]] const char* first, [[maybe_unused]] const char* last,
                        [[maybe_unused]] double& value) {
#ifdef __cpp_lib_to_chars
  const auto [end, error] = std::from_chars(first, last, value);
  if (error == std::errc{} && value == value) return end;
#endif
  return nullptr;  // Older standard libraries convert no floats, so all numbers are declined.
}

class RowParser {
 public:
  RowParser(std::string_view data, char separator, const std::vector<std::string>& nulls)
      : at_(data.data()), end_(at_ + data.size()), separator_(separator), nulls_(nulls) {
    for (int byte = 'A'; byte < 256; ++byte) classes_[byte] = byte == 'e' ? kOther : kLetter;
    for (const char stop : {separator, '\n', '\r', '"'}) classes_[byte_of(stop)] = kStop;
  }

  bool done() const { return at_ == end_; }

  bool parse_row(const std::vector<CsvColumn>& columns, Index row) {
    filled_ = false;
    for (const CsvColumn& column : columns) {
      if (&column != columns.data() && !take(separator_)) return false;
      if (!parse_cell(column, row)) return false;
    }
    take('\r');
    return filled_ && (take('\n') || done());
  }

  std::string words;

 private:
  enum Class : std::uint8_t { kOther = 0, kLetter = 1, kStop = 2 };

  static unsigned char byte_of(char character) { return static_cast<unsigned char>(character); }

  bool take(char wanted) {
    const bool found = !done() && *at_ == wanted;
    at_ += found;
    return found;
  }

  bool parse_cell(const CsvColumn& column, Index row) {
    if (column.numbers && !column.text) {
      const char* const end = read_number(at_, end_, column.numbers[row]);
      if (end && (end == end_ || classes_[byte_of(*end)] == kStop)) {
        at_ = end;
        return filled_ = true;
      }
    }
    const bool quoted = take('"');
    const char *const first = at_, *last = first;
    unsigned seen = 0;
    for (; last != end_; ++last) {
      const Class own = classes_[byte_of(*last)];
      if (own == kStop && !(quoted && *last == separator_)) break;
      seen |= own;
    }
    at_ = last;
    if (quoted && !take('"')) return false;
    const std::string_view cell(first, last - first);
    filled_ |= !cell.empty() && byte_of(cell.front()) > ' ';
    if (column.text) {
      column.text->bytes.append(cell);
      column.text->ends.push_back(static_cast<std::int32_t>(column.text->bytes.size()));
    } else if (!column.numbers && seen & kLetter) {
      words.append(cell).push_back('\n');
    }
    if (!column.numbers || read_number(first, last, column.numbers[row]) == last) return true;
    column.numbers[row] = std::numeric_limits<double>::quiet_NaN();
    return cell.empty() || std::find(nulls_.begin(), nulls_.end(), cell) != nulls_.end();
  }

  const char *at_, *const end_;
  const char separator_;
  const std::vector<std::string>& nulls_;
  std::array<Class, 256> classes_{};  // The e of an exponent is not counted as a letter.
  bool filled_ = false;
};

}  // namespace

Index count_rows(std::string_view data) {
  Index count = 0;
  for (std::size_t start = 0; start < data.size(); ++count) {
    start = std::min(data.find('\n', start), data.size()) + 1;
  }
  return count;
}

std::optional<std::string> parse_plain_rows(std::string_view data, char separator,
                                            const std::vector<CsvColumn>& columns,
                                            const std::vector<std::string>& nulls) {
  // Each row takes exactly one line, so there is room for it.
  RowParser parser(data, separator, nulls);
  for (Index row = 0; !parser.done(); ++row) {
    if (!parser.parse_row(columns, row)) return std::nullopt;
  }
  return std::move(parser.words);
}

}  // namespace gramfit
