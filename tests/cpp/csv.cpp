#include "core/base/csv.hpp"

#include <charconv>

#include "check.hpp"

namespace gramfit::selftest {
namespace {

const Check plain_rows_check("plain rows of text", [](Trial& trial) {
  const auto parse = [](std::string_view data, std::vector<double>& numbers, TextColumn& text) {
    numbers.resize(count_rows(data));
    return parse_plain_rows(data, ',', {{numbers.data(), nullptr}, {nullptr, &text}, {}}, {"NA"});
  };
  std::vector<double> numbers;
  for (const char* odd : {"1,a\n", "1,a,b,c\n", ",,\n", "1x,a,b\n", "1,\"a\nb\",c", "1,a,b\r2"}) {
    TextColumn text;
    trial.expect(odd, parse(odd, numbers, text).has_value(), false);
  }
#ifdef __cpp_lib_to_chars
  TextColumn text;
  const auto words = parse("-0.1,a,1e5\r\nNA,\"b,c\",Total\n\"25e-1\",,", numbers, text);
  trial.expect("the other words", words == "Total\n", true);
  trial.expect("the texts", text.bytes == "ab,c" && text.ends == decltype(text.ends){0, 1, 4, 4},
               1);
  trial.expect("a number", numbers[0], -0.1);
  trial.expect("a gap", std::isnan(numbers[1]), true);
  trial.expect("a quoted number", numbers[2], 2.5);
#endif
});

}  // namespace
}  // namespace gramfit::selftest
