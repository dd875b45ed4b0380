#include "core/effects/effects.hpp"

#include <numeric>

#include "core/effects/cells.hpp"
#include "core/effects/schur.hpp"
#include "samples.hpp"

namespace gramfit::selftest {
namespace {

// Random rows in two sets of levels, merged into cells.
struct RandomPanel {
  RandomPanel(Trial& trial, Index n, Index first, Index second)
      : row_a(n), row_b(n), a(n), b(n), weights(n, 1.0), lone(new bool[n]) {
    std::fill_n(lone.get(), n, true);
    for (Index i = 0; i < n; ++i) {
      row_a[i] = static_cast<Code>(i < first ? i : trial.draw(0, first));
      row_b[i] = static_cast<Code>(trial.draw(0, second));
    }
    sets = {{row_a.data(), first, 0}, {row_b.data(), second, first}};
    cells = {{{a.data(), first, 0}, {b.data(), second, first}}, n, weights.data(), lone.get()};
    cells.count = merge_cells(trial.context, sets, Table{}, Table{}, cells);
  }

  Stars stars() const {
    const Index first = cells.sets[0].size;
    Stars made{std::vector<Index>(first + 1), {cells.sets[1]}, {cells.weights}};
    made.others[0].offset = 0;
    for (Index cell = 0; cell < cells.count; ++cell) ++made.starts[a[cell] + 1];
    std::partial_sum(made.starts.begin(), made.starts.end(), made.starts.begin());
    return made;
  }

  std::vector<Code> row_a, row_b, a, b;
  std::vector<LevelSet> sets;
  Vector weights;
  std::unique_ptr<bool[]> lone;
  Cells cells{};
};

const Check cells_check("cells, singletons and components", [](Trial& trial) {
  for (const Index n : {9, 140'000}) {
    const Index first = n / 3, second = 3;
    const RandomPanel panel(trial, n, first, second);
    std::vector<Index> counts(first * second), rows(first), roots(first + second);
    for (Index i = 0; i < n; ++i) {
      const auto level = panel.row_a[i];
      ++counts[level * second + panel.row_b[i]];
      ++rows[level];
    }
    std::vector<Code> clusters = panel.row_a;
    std::vector<Index> enclosing(first);
    for (const bool nested : {true, false}) {
      clusters.back() += !nested;
      trial.expect("nesting",
                   nest_levels(trial.context, panel.sets[0], clusters.data(), n, enclosing.data()),
                   nested);
      if (nested) trial.expect("an enclosing cluster", enclosing.back(), first - 1);
    }
    const Cells& cells = panel.cells;
    const std::unique_ptr<bool[]> kept(new bool[cells.count]);
    Vector totals(first + second);
    peel_singletons(trial.context, cells.sets, cells.count, {cells.weights}, cells.lone, kept.get(),
                    totals.data());
    components(trial.context, cells.sets[0], cells.sets[1], cells.count, roots.data());
    trial.expect("the cells", cells.count,
                 first * second - std::count(counts.begin(), counts.end(), 0));
    for (Index cell = 0; cell < cells.count; ++cell) {
      const Index a = panel.a[cell], b = panel.b[cell];
      trial.expect("a weight", cells.weights[cell], counts[a * second + b]);
      trial.expect("a lone flag", cells.lone[cell], counts[a * second + b] == 1);
      trial.expect("a root", roots[a], roots[first + b]);
      if (n == 9) continue;
      trial.expect("a kept flag", kept[cell], rows[a] > 1);
      trial.expect("a level's weight", totals[a], rows[a] > 1 ? rows[a] : 0);
    }
  }
});

const Check within_check("rows less their effects", [](Trial& trial) {
  for (const Index d : {1, 11}) {
    const Index n = 9001, m = d + 1;
    const RandomPanel panel(trial, n, 40, 7);
    const Dense z(n, m, trial.whole(n * m, 0, 9)), w(n, 1, trial.whole(n, 0, 3));
    const Dense hi(47, m, trial.whole(47 * m, 0, 9)), out(n, m), wanted(47, m);
    const Vector origin = trial.whole(m, 0, 4);
    const Part x{Part::Kind::dense, d, columns_of(z.table(), 0, d), {}, {}};
    const MixedRows rows{{x}, n, d, columns_of(z.table(), d, 1), w.table()};
    const WithinRows job{rows, origin.data(), panel.sets, {hi.data, hi.data}};
    take_effects(trial.context, job, out);
    const WithinSums sums = level_sums(trial.context, job, true);
    double product = 0;
    for (Index i = 0; i < n; ++i) {
      const auto a = panel.row_a[i];
      const auto b = 40 + panel.row_b[i];
      for (Index j = 0; j < m; ++j) {
        const double left = z[i][j] - origin[j] - 2 * (hi[a][j] + hi[b][j]);
        trial.expect("a value", out[i][j], w[i][0] ? left : 0);
        wanted[a][j] += w[i][0] * left;
        wanted[b][j] += w[i][0] * left;
      }
      product += w[i][0] * out[i][d] * out[i][0];
    }
    for (Index at = 0; at < 47 * m; ++at) {
      trial.expect("a sum", sums.by_level[at / m][at % m], wanted.data[at]);
    }
    trial.expect("a product", sums.products[d][0], product, 1e-6);

    const Dense model(1, m, trial.whole(m, 0, 3)), expected(5, m);
    std::vector<Code> clusters(n);
    for (Code& cluster : clusters) cluster = static_cast<Code>(trial.draw(0, 5));
    bool used[6] = {};
    const WithinScores asked{model, {{clusters.data(), 6, 0}}, nullptr, true, used};
    const WithinSums scores = within_scores(trial.context, job, asked);
    for (Index i = 0; i < n; ++i) {
      const double r = plain_dot(out[i], model[0], m);
      for (Index j = 0; j < m; ++j)
        expected[clusters[i]][j] += w[i][0] * r * (j ? out[i][j - 1] : 1);
    }
    for (Index at = 0; at < 5 * m; ++at) {
      trial.expect("a score", scores.by_level[at / m][at % m], expected.data[at]);
    }
    trial.expect("the clusters that have rows", std::count(used, used + 6, true), 5);
  }
});

const Check schur_check("the Schur complement", [](Trial& trial) {
  // With five levels the factor is exact. With more it is sampled, and within a factor of S.
  for (const Index levels : {5, 300}) {
    const RandomPanel panel(trial, 80'000, 25'000, levels);
    const Stars stars = panel.stars();
    const Dense x(levels, 9, trial.whole(levels * 9, 0, 9)), image(levels, 9), solved(levels, 9);
    for (Index level = 0; level < levels; ++level) x[level][0] = level == 2;
    sweep(trial.context, stars, x, {}, {}, image);
    Vector diagonal(levels);
    schur_diagonal(trial.context, stars, diagonal.data());
    trial.expect("the diagonal", image[2][0], diagonal[2], 1e-7);
    std::copy_n(image.data, levels * 9, solved.data);
    solve_laplacian(trial.context, factor_laplacian(trial.context, stars), solved);
    const double energy = plain_dot(x.data, image.data, levels * 9);
    trial.expect("the energy", plain_dot(solved.data, image.data, levels * 9) / energy, 1,
                 levels == 5 ? 1e-10 : 0.5);
  }
});

}  // namespace
}  // namespace gramfit::selftest
