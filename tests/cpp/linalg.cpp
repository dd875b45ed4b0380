#include "core/linalg/cholesky.hpp"
#include "core/linalg/eigen.hpp"
#include "core/linalg/product.hpp"
#include "core/linalg/qr.hpp"
#include "samples.hpp"

namespace gramfit::selftest {
namespace {

constexpr Index kOrders[] = {1, 2, 7, 33, 130, 203};

// a' a, by the product that the first check below proves.
void fill_gram(Trial& trial, const Table& a, Matrix out) {
  trial.situation = "order " + std::to_string(out.rows);
  add_product(trial.context, 1, a, a, out, Shape::lower);
  mirror(trial.context, out);
}

const Check product_check("products", [](Trial& trial) {
  for (const Form form : forms(false)) {
    if (form.n > 1000) continue;
    const Sample s(trial, form);
    const Index width = s.d > 500 ? 197 : trial.draw(1, 30);
    const Dense other(s.n, width, trial.whole(s.n * width, -9, 9)), out(s.d, width);
    add_product(trial.context, -2, s.rows.x, other.table(), out);
    const Vector probe = trial.whole(width, 1, 1000), along = times(other, probe);
    Vector wanted(s.d);
    for (Index i = 0; i < s.n; ++i) {
      for (Index j = 0; j < s.d; ++j) wanted[j] -= 2 * (s.z[i][j] + s.origin[j]) * along[i];
    }
    expect_all(trial, "a product", times(out, probe).data(), wanted);
  }
});

const Check cholesky_check("Cholesky", [](Trial& trial) {
  for (const Index n : {1, 2, 7, 33, 130, 450}) {
    const Dense lower(n, n), a(n, n), factor(n, n);
    fill_unit_lower(trial, lower);
    fill_gram(trial, lower.transposed(), a);
    trial.expect("the bad pivot", cholesky(trial.context, a.table(), nullptr, factor), -1);
    expect_all(trial, "the factor", factor.data, Vector(lower.data, lower.data + n * n));
    Vector boost(n);
    boost[n / 2] = -1;
    trial.expect("the bad pivot", cholesky(trial.context, a.table(), boost.data(), factor), n / 2);
  }
});

// Wide enough that the look-ahead reuses its slabs, and with sums that round.
const Check rounded_cholesky_check("rounded Cholesky", [](Trial& trial) {
  const Index n = 4 * kSlabRows + 9;
  const Dense a(n, n, trial.whole(n * n, -9, 9)), factor(n, n);
  mirror(trial.context, a);
  const Vector boost(n, 9 * n), probe = trial.whole(n, 1, 9);
  trial.expect("the bad pivot", cholesky(trial.context, a.table(), boost.data(), factor), -1);
  Vector wanted = times(a, probe);
  for (Index i = 0; i < n; ++i) wanted[i] += boost[i] * probe[i];
  expect_all(trial, "L L' x", times(factor, transpose_times(factor, probe)).data(), wanted, 1e-8);
});

const Check substitution_check("triangular solves", [](Trial& trial) {
  for (const Index n : kOrders) {
    const Dense lower(n, n);
    fill_unit_lower(trial, lower);
    for (const Index count : {1, 3, 5, 250}) {
      for (const bool transposed : {false, true}) {
        trial.situation = std::to_string(count) + " sides of order " + std::to_string(n);
        const Vector wanted = trial.whole(count * n, -9, 9);
        const Dense answers(count, n, wanted), sides(count, n);
        add_product(trial.context, 1, answers.transposed(),
                    transposed ? lower.table() : lower.transposed(), sides);
        solve_lower(trial.context, lower, transposed, sides);
        expect_all(trial, "a solution", sides.data, wanted);
      }
    }
  }
});

const Check eigen_check("eigenvectors and the pseudoinverse", [](Trial& trial) {
  for (const Index n : kOrders) {
    const Index rank = n - n / 3;
    const Dense root(rank, n, trial.whole(rank * n, -9, 9)), a(n, n), vectors(n, n), inverse(n, n);
    fill_gram(trial, root.table(), a);
    Vector values(n);
    eigh(trial.context, a, values.data(), vectors);
    trial.expect("being sorted", std::is_sorted(values.begin(), values.end()), true);
    const Vector probe = trial.whole(n, -9, 9), image = times(a, probe);
    Vector along = times(vectors, probe);
    expect_all(trial, "V'V x", transpose_times(vectors, along).data(), probe, 1e-13 * n);
    for (Index i = 0; i < n; ++i) along[i] *= values[i];
    const double tolerance = 1e-13 * n * values.back();
    expect_all(trial, "V'DV x", transpose_times(vectors, along).data(), image, tolerance);
    pinv(trial.context, a, 1e-12, inverse);
    const Vector back = times(inverse, image);
    expect_all(trial, "A A+ A x", times(a, back).data(), image, tolerance);
    double trace = 0;
    for (Index i = 0; i < n; ++i) trace += plain_dot(a[i], inverse[i], n);
    trial.expect("the rank", trace, rank, 1e-10);
  }
});

const Check qr_check("pivoted QR", [](Trial& trial) {
  for (const auto& [n, length] : {std::pair<Index, Index>{1, 1}, {9, 4}, {33, 37}, {40, 16001}}) {
    trial.situation = std::to_string(length) + " by " + std::to_string(n);
    const Vector values = trial.whole(n * length, -9, 9), probe = trial.whole(n, -9, 9);
    const Dense before(n, length, values), after(n, length, values);
    std::vector<Index> order(n);
    pivoted_qr(trial.context, after, n, order.data());
    Vector unpivoted(n);
    for (Index j = 0; j < n; ++j) unpivoted[order[j]] = probe[j];
    const Vector wanted = times(before, transpose_times(before, unpivoted));
    const Vector got = times(after, transpose_times(after, probe));
    for (Index j = 0; j < n; ++j) {
      trial.expect("R'R x", got[j], wanted[order[j]], 1e-12 * n * length);
      if (j + 1 >= length) continue;
      trial.expect("an entry below R", after[j][j + 1], 0);
      if (j == 0) continue;
      trial.expect("shrinking", std::abs(after[j][j]) <= std::abs(after[j - 1][j - 1]), true);
    }
  }
});

}  // namespace
}  // namespace gramfit::selftest
