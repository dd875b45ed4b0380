// Groups and windows. The targets are exact planes in whole numbers, so every fit is known.
#include "core/solvers/many.hpp"

#include "samples.hpp"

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

// Rows of weight zero would hold NaN, so these samples have no weights.
const Check gather_check("runs of rows gathered into lanes", [](Trial& trial) {
  constexpr Index kCount = 32;
  const Kernels& kernels = trial.context.kernels;
  const Index lanes = kernels.width, step = 2 * lanes;
  for (const Layout layout : {Layout::rows, Layout::columns, Layout::backwards, Layout::list}) {
    for (const Dtype dtype : {Dtype::f64, Dtype::f32, Dtype::i16}) {
      const Sample s(trial, {101, 2, layout, dtype, false});
      std::vector<Index> firsts(lanes);
      for (Index& first : firsts) first = trial.draw(0, s.n - kCount);
      firsts.back() = s.n - kCount;  // ends where the storage does
      const Buffer to(kCount * step);
      std::fill_n(to.data(), kCount * step, -1);
      kernels.lanes[0].gather_runs(column_of(s.rows.x, 1), firsts.data(), kCount, to.data(), step);
      for (Index i = 0; i < kCount; ++i) {
        for (Index lane = 0; lane < lanes; ++lane) {
          const double* const got = to.data() + i * step + lane;
          trial.expect("a value", got[0], s.z[firsts[lane] + i][1] + s.origin[1]);
          trial.expect("the space between vectors", got[lanes], -1);
        }
      }
    }
  }
});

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
    const OwnedMatrix out(kManyRows, rule.width), worst(static_cast<Index>(tiles.size()), 2);
    const OrderedRows rows{plane.rows(), nullptr, kManyRows};
    solve_windows(trial.context, rows, tiles, {kWindow}, rule, parts, Matrix{}, out, worst);
    for (Index i = 0; i < kManyRows; ++i) {
      expect_plane(trial, out[i], lesser(i + 1, kWindow), parts > 1 ? 2 : 3);
    }
  }
});

// The weights double at each tick. No window reaches past the tile behind its own.
const Check fading_check("windows of time that fade, and their predictions", [](Trial& trial) {
  constexpr Index kSpan = 9;
  const Plane plane(trial, false);
  std::vector<Index> times(kManyRows), first(kManyRows), codes(kManyRows);
  for (Index i = 1; i < kManyRows; ++i) times[i] = times[i - 1] + (trial.draw(0, 4) == 0);
  std::vector<Index> starts = time_windows(times.data(), {{0, kManyRows}}, kSpan, 50, first.data());
  starts.push_back(kManyRows);
  std::vector<Tile> tiles;
  for (std::size_t t = 0; t + 1 < starts.size(); ++t) {
    tiles.push_back({{starts[t], starts[t + 1]}, {first[starts[t]], starts[t]}});
  }
  const std::vector<double> ones(kManyRows, 1);
  const OrderedRows rows{plane.rows(), nullptr, kManyRows, {times.data(), ones.data()}};
  const SolveRule rule = plane_rule(0);
  const OwnedMatrix out(kManyRows, rule.width), worst(static_cast<Index>(tiles.size()), 2);
  const OwnedMatrix predicted(kManyRows, 1);
  for (const Index parts : {1, 2, 3}) {
    solve_windows(trial.context, rows, tiles, {1, first.data()}, rule, parts, {}, out, worst);
    for (Index i = 0; i < kManyRows; ++i) {
      const auto oldest = std::upper_bound(times.begin(), times.end(), times[i] - kSpan);
      expect_plane(trial, out[i], i + 1 - (oldest - times.begin()), 3);
      codes[i] = out[i][0] >= 6 ? i : -1;
    }
  }
  const Matrix models = out.block(0, 4, kManyRows, 4);
  for (const Matrix remainders : {Matrix{}, out.block(0, 8, kManyRows, 1)}) {
    predict_many(trial.context, rows.rows.x, codes.data(), models, {}, remainders, true, predicted);
    for (Index i = 0; i < kManyRows; ++i) {
      if (codes[i] >= 0) trial.expect("a prediction", predicted[i][0], plane.y[i], 1e-6);
    }
  }
});

}  // namespace
}  // namespace gramfit::selftest
