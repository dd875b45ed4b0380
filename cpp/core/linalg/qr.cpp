#include "core/linalg/qr.hpp"

#include <numeric>

#include "core/linalg/reflector.hpp"

namespace gramfit {
namespace {

constexpr Index kColumnsPerTask = 16;

}  // namespace

void pivoted_qr(Context context, Matrix columns, Index pivoted, Index* order) {
  const Kernels& kernels = context.kernels;
  const Index length = columns.cols;
  std::iota(order, order + pivoted, Index{0});
  // Norms are computed afresh at each step: downdating them would lose the small ones.
  std::vector<double> norms(columns.rows);
  for (Index j = 0; j < pivoted; ++j) norms[j] = norm_of(kernels, columns[j], length);
  for (Index step = 0; step < lesser(pivoted, length); ++step) {
    const Index best =
        std::max_element(norms.begin() + step, norms.begin() + pivoted) - norms.begin();
    if (best != step) std::swap_ranges(columns[step], columns[step] + length, columns[best]);
    std::swap(order[step], order[best]);
    double* v = columns[step] + step;
    const Index count = length - step, later = columns.rows - step - 1;
    const auto smaller = [](double a, double b) { return std::abs(a) < std::abs(b); };
    const Index lead = std::max_element(v, v + count, smaller) - v;
    std::swap(v[0], v[lead]);
    const Reflection reflection = make_reflection(kernels, v, count, 0);
    context.team.run(
        ceil_div(later, kColumnsPerTask), cost_of(later * count), [&](Index task, int) {
          const Index first = step + 1 + task * kColumnsPerTask;
          for (Index j = first; j < lesser(first + kColumnsPerTask, columns.rows); ++j) {
            double* x = columns[j] + step;
            std::swap(x[0], x[lead]);
            kernels.axpy(-reflection.tau * kernels.dot(v, x, count), v, x, count);
            norms[j] = norm_of(kernels, x + 1, count - 1);
          }
        });
    std::fill_n(v, count, 0.0);
    v[0] = reflection.image;
  }
}

}  // namespace gramfit
