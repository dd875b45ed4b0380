// Groups and windows. The targets are exact planes in whole numbers, so every fit is known.
#include "core/many.hpp"

#include "check.hpp"

namespace gramfit::selftest {
namespace {

constexpr Index kManyRows = 700;
constexpr LaneShape kManyShape{3, 4};

// The third feature repeats the first if `repeated`, and they then share its coefficient.
struct Plane {
  Plane(Trial& trial, bool repeated) : x(trial.whole(3 * kManyRows, -999, 999)), y(kManyRows) {
    for (Index i = 0; i < kManyRows; ++i) {
      if (repeated) x[3 * i + 2] = x[3 * i];
      y[i] = 5 + 2 * x[3 * i] - 3 * x[3 * i + 1] + 2 * x[3 * i + 2];
    }
  }

  Rows rows() const {
    return {table_of(x.data(), kManyRows, 3, 3, 1), table_of(y.data(), kManyRows, 1, 1, 1), {}};
  }

  std::vector<double> x, y;
};

SolveRule plane_rule(int level) {
  const Index width = result_width(kManyShape, true, level);
  return {kManyShape, true, width, 0, 6, 1e-29, 1e-29, 1e-24, 1e-13, 1e-90, 0, 0};
}

void expect_plane(Trial& trial, const double* result, Index rows, Index rank) {
  trial.expect("rows", result[0], static_cast<double>(rows));
  trial.expect("rank", result[1], rows < 6 ? 0 : static_cast<double>(rank));
  const double params[] = {5, 2, -3, 2};
  for (int j = 0; j < 4 && rows >= 6; ++j) trial.expect("a term", result[4 + j], params[j], 1e-7);
}

const Check groups_check("fits of groups", [](Trial& trial) {
  constexpr Index kGroups = 19;
  for (const Index parts : {1, 2, 3}) {
    const Plane plane(trial, parts > 1);
    std::vector<Index> codes(kManyRows), order(kManyRows), starts(kGroups + 1);
    for (Index& code : codes) code = trial.draw(-1, kGroups);
    sort_codes(trial.context, codes.data(), kManyRows, kGroups, order.data(), starts.data());
    std::vector<Run> front, back;
    for (Index g = 0; g < kGroups; ++g) {
      const Index cut = trial.draw(starts[g], starts[g + 1]);
      front.push_back({starts[g], cut});
      back.push_back({cut, starts[g + 1]});
    }
    const OrderedRows rows{plane.rows(), order.data(), starts[kGroups]};
    const SolveRule rule = plane_rule(2);
    const Index size = state_size(kManyShape) * parts;
    const OwnedMatrix a(kGroups, size), b(kGroups, size), out(kGroups, rule.width);
    run_moments(trial.context, rows, front, parts, a);
    run_moments(trial.context, rows, back, parts, b);
    merge_moments(trial.context, kManyShape, parts, a, b, a);
    solve_moments(trial.context, rule, parts, a, out);
    for (Index g = 0; g < kGroups; ++g) {
      expect_plane(trial, out[g], std::count(codes.begin(), codes.end(), g), parts > 1 ? 2 : 3);
    }
  }
});

const Check windows_check("fits of windows", [](Trial& trial) {
  constexpr Index kWindow = 37;
  for (const Index parts : {1, 2, 3}) {
    const Plane plane(trial, parts > 1);
    std::vector<Tile> tiles;
    for (Index start = 0; start < kManyRows; start += kWindow) {
      const Run back{std::max(start + 1 - kWindow, Index{0}), start};
      tiles.push_back({{start, lesser(start + kWindow, kManyRows)}, back});
    }
    const SolveRule rule = plane_rule(0);
    const OwnedMatrix out(kManyRows, rule.width);
    const OrderedRows rows{plane.rows(), nullptr, kManyRows};
    solve_windows(trial.context, rows, tiles, kWindow, rule, parts, Matrix{}, out);
    for (Index i = 0; i < kManyRows; ++i) {
      expect_plane(trial, out[i], lesser(i + 1, kWindow), parts > 1 ? 2 : 3);
    }
  }
});

}  // namespace
}  // namespace gramfit::selftest
