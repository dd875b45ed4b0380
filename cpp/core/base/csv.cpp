#include "core/base/csv.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <limits>

namespace gramfit {
namespace {

#if defined(__x86_64__) && __LDBL_MANT_DIG__ == 64

constexpr int kMostDigits = 19;  // They fit in 64 bits.
constexpr auto kPowersOfTen = [] {
  std::array<long double, kMostDigits + 1> powers{1};
  for (int k = 1; k <= kMostDigits; ++k) powers[k] = 10 * powers[k - 1];
  return powers;
}();

// Appends the digits at `at` to `digits`, modulo 2^64, and returns where they end.
const char* read_digits(const char* at, const char* last, std::uint64_t& digits) {
  for (; at != last && *at >= '0' && *at <= '9'; ++at) digits = 10 * digits + (*at - '0');
  return at;
}

// The same for a run that is often long: eight bytes at once become pairs, fours and one number.
const char* read_many_digits(const char* at, const char* last, std::uint64_t& digits) {
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  for (; last - at >= 8; at += 8) {
    std::uint64_t word;
    std::memcpy(&word, at, 8);
    word ^= '0' * kEachByte;
    if ((word | (word + (128 - 10) * kEachByte)) & (128 * kEachByte)) break;  // a byte is over 9
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
    digits = digits * 100'000'000 + ((word * 10'000 + (word >> 32)) & 0xffffffff);
  }
  return read_digits(at, last, digits);
}

// A number of up to 19 digits with no exponent, or else null. Its digits and its power of ten are
// both exact in extended precision, so their quotient is rounded once, to 64 bits. Rounding that
// to 53 gives the nearest double unless it lies exactly halfway between two, which is declined.
[[maybe_unused]] const char* read_decimal(const char* first, const char* last, double& value) {
  const bool negative = first != last && *first == '-';
  std::uint64_t digits = 0;
  const char* const point = read_digits(first + negative, last, digits);
  const bool has_point = point != last && *point == '.';
  const char* const end = has_point ? read_many_digits(point + 1, last, digits) : point;
  const auto count = end - first - negative - has_point;
  const bool has_exponent = end != last && (*end == 'e' || *end == 'E');
  if (count < 1 || count > kMostDigits || has_exponent) return nullptr;
  const long double quotient = digits / kPowersOfTen[end - point - has_point];
  std::uint64_t significand;
  std::memcpy(&significand, &quotient, 8);
  if ((significand & 0x7ff) == 0x400) return nullptr;
  value = static_cast<double>(quotient) * (1 - 2 * negative);  // A branch would be mispredicted.
  return end;
}

#else

[[maybe_unused]] const char* read_decimal(const char*, const char*, double&) { return nullptr; }

#endif

// Where the number that starts at `first` ends, or null if there is none.
const char* read_number([[maybe_unused]] const char* first, [[maybe_unused]] const char* last,
                        [[maybe_unused]] double& value) {
#ifdef __cpp_lib_to_chars
  if (const char* const end = read_decimal(first, last, value)) return end;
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
      const Class kind = classes_[byte_of(*last)];
      if (kind == kStop && !(quoted && *last == separator_)) break;
      seen |= kind;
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
