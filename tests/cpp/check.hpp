// The self-test's framework. It needs no Python, so it also runs under ThreadSanitizer and QEMU.
#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/base/context.hpp"

namespace gramfit::selftest {

// One run of a check, on one instruction set and thread count. Every run draws the same numbers.
class Trial {
 public:
  explicit Trial(Context on) : context(on) {}

  Index draw(Index low, Index high) { return low + static_cast<Index>(random_() % (high - low)); }

  // Whole numbers in [low, high). Their sums of products are exact in any order.
  std::vector<double> whole(Index count, Index low, Index high) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(draw(low, high));
    return values;
  }

  void expect(const char* what, double got, double wanted, double tolerance = 0) {
    record(got);
    if (std::abs(got - wanted) <= tolerance) return;
    std::ostringstream message;
    message.precision(17);
    message << what << " is " << got << ", not " << wanted << " (" << situation << ")";
    throw std::logic_error(message.str());
  }

  // Adds a result to the digest, which must not depend on the thread count.
  void record(double value) {
    std::uint64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    digest = ((digest << 7 | digest >> 57) ^ bits) * 0x9e3779b97f4a7c15;
  }

  Context context;
  std::string situation;
  std::uint64_t digest = 0;

 private:
  std::minstd_rand random_;
};

// Defining one of these adds it to the self-test.
struct Check {
  Check(const char* title, void (*body)(Trial&)) : name(title), run(body) { all().push_back(this); }

  static std::vector<const Check*>& all() {
    static std::vector<const Check*> checks;
    return checks;
  }

  const char* name;
  void (*run)(Trial&);
};

}  // namespace gramfit::selftest
