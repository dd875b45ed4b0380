#include "core/linalg/secular.hpp"

#include <cmath>
#include <limits>
#include <numeric>

namespace gramfit {
namespace {

constexpr double kRounding = 2 * std::numeric_limits<double>::epsilon();
// About five are usual.
constexpr int kMostSteps = 200;

// The x in (0, gap) at which constant - near / x + far / (gap - x) is zero.
double between_two_poles(double constant, double near, double far, double gap) {
  const double sum = constant * gap + near + far, difference = constant * gap - near + far;
  const double root = std::sqrt(difference * difference + 4 * near * far);
  return sum > 0 ? 2 * near * gap / (sum + root) : (sum - root) / (2 * constant);
}

}  // namespace

// Each step stands one pole in for those on each side, with the same value and slope.
Root SecularEquation::root_above(const Kernels& kernels, Index j) const {
  const Index above = count - j - 1;
  // The last root is within the total weight of its pole, so in the lower half of this gap.
  const double gap =
      above ? poles[j + 1] - poles[j] : 4 * std::accumulate(weights, weights + count, 0.0);
  Root x{poles[j], gap / 2};
  double low = 0, high = gap / 2;
  for (int step = 0; step < kMostSteps; ++step) {
    const PoleSums left = kernels.pole_sums(poles, weights, j + 1, x.pole, x.offset);
    const PoleSums right =
        kernels.pole_sums(poles + j + 1, weights + j + 1, above, x.pole, x.offset);
    const double value = 1 + left.value + right.value;
    if (std::abs(value) <= kRounding * (1 - left.value + right.value)) break;
    if (step == 0 && value < 0) {
      x = {poles[j + 1], -gap / 2};
      high = 0;
    }
    (value < 0 ? low : high) = x.offset;
    if (high - low <= kRounding * std::abs(x.offset)) break;

    const bool from_left = x.offset > 0;
    const double behind = from_left ? x.offset : gap + x.offset;
    const double ahead = from_left ? gap - x.offset : -x.offset;
    const double constant = value + behind * left.slope - ahead * right.slope;
    const double lower = behind * behind * left.slope, upper = ahead * ahead * right.slope;
    const double next = from_left ? between_two_poles(constant, lower, upper, gap)
                                  : -between_two_poles(-constant, upper, lower, gap);
    if (next == x.offset) break;
    x.offset = low < next && next < high ? next : (low + high) / 2;
  }
  return x;
}

double SecularEquation::implied_weight(const Root* roots, Index i) const {
  double product = roots[i].minus(poles[i]);
  for (Index j = 0; j < count; ++j) {
    if (j != i) product *= roots[j].minus(poles[i]) / (poles[j] - poles[i]);
  }
  return product;
}

}  // namespace gramfit
