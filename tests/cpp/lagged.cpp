#include "core/dense/lagged.hpp"

#include "samples.hpp"

namespace gramfit::selftest {
namespace {

const Check moving_sums_check("moving sums", [](Trial& trial) {
  for (const Form form : forms()) {
    if (form.d > 25) continue;
    const Sample s(trial, form);
    const Index span = trial.draw(1, lesser(s.n, 300) + 1);
    const Vector factor = s.weighted(trial.whole(s.n, -3, 4)), probe = trial.whole(s.d + 1, 1, 9);
    const Dense out(s.d + 1, s.n - span + 1);
    moving_sums(trial.context, s.rows.x, s.origin.data(), factor.data(), span, out);
    Vector before{0}, wanted;
    for (Index i = 0; i < s.n; ++i) {
      before.push_back(before[i] + factor[i] * (probe[0] + plain_dot(s.z[i], &probe[1], s.d)));
      if (i + 1 >= span) wanted.push_back(before[i + 1] - before[i + 1 - span]);
    }
    expect_all(trial, "a moving sum", transpose_times(out, probe).data(), wanted);
  }
});

}  // namespace
}  // namespace gramfit::selftest
