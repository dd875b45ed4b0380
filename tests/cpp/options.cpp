// The passes behind missing values, robust errors and single precision.
#include "core/dense/gaps.hpp"
#include "core/dense/scores.hpp"
#include "samples.hpp"

namespace gramfit::selftest {
namespace {

// Room for the moments of `k` targets beside a sample's features.
struct Room {
  Room(const Sample& sample, Index k) : s(sample), cross(s.d + k + 1, s.d), vectors(2, s.d + k) {}

  void expect_weights(Trial& trial, const Vector& weights) const {
    const Vector probe = trial.whole(s.d, 1, 9);
    Vector along = times(s.features(), probe);
    for (Index i = 0; i < s.n; ++i) along[i] *= weights[i];
    expect_all(trial, "a cross product", times(cross.block(0, 0, s.d, s.d), probe).data(),
               transpose_times(s.features(), along));
    expect_all(trial, "a sum", out.sums, transpose_times(s.features(), weights));
  }

  const Sample& s;
  Dense cross, vectors;
  MomentSums out{cross, vectors[0], vectors[1], {}};
};

const Check single_check("single precision", [](Trial& trial) {
  for (const Form form : forms()) {
    if (form.d < 25) continue;
    const Sample s(trial, form);
    Room room(s, Sample::kTargets);
    moments(trial.context, {s.rows, s.origin.data(), nullptr, {}, true}, false, room.out);
    room.expect_weights(trial, s.weights);
  }
});

const Check gaps_check("missing values", [](Trial& trial) {
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const Dense y(s.n, 1);
    Vector weights = s.weights;
    Index lost = 0;
    for (Index i = 1; i < s.n; i += trial.draw(1, 40)) {
      y[i][0] = NAN;
      lost += weights[i] > 0;
      weights[i] = 0;
    }
    const Rows rows{s.rows.x, y.table(), s.rows.weights};
    Room room(s, 1);
    std::vector<Index> counts(s.d + 3), again(s.d + 3);
    moments_without_gaps(trial.context, {rows, s.origin.data(), nullptr}, false, room.out,
                         counts.data());
    room.expect_weights(trial, weights);
    const auto flags = std::make_unique<bool[]>(s.n);
    find_gaps(trial.context, rows, flags.get(), again.data());
    for (Index i = 0; i < s.n; ++i) {
      if (s.weights[i] > 0) trial.expect("a flag", flags[i], weights[i] == 0);
    }
    trial.expect("the target's gaps", counts[s.d], lost);
    trial.expect("the two counts", counts == again, true);
  }
});

const Check scores_check("scores by row and by cluster", [](Trial& trial) {
  constexpr Index kClusters = 7;
  for (const Form form : forms()) {
    const Sample s(trial, form);
    const Vector model = trial.whole(s.d + 1, -1, 2);
    const Rows rows{s.rows.x, columns_of(s.rows.y, 0, 1), s.rows.weights};
    const Residuals residuals{rows, s.origin.data(), model.data()};
    Vector r = times(s.features(), model), squares(s.n), wanted(kClusters * (s.d + 2));
    std::vector<Index> codes(s.n);
    for (Index i = 0; i < s.n; ++i) {
      r[i] = s.z[i][s.d] - r[i] - model[s.d];
      squares[i] = s.weights[i] * r[i] * r[i];
      codes[i] = trial.draw(0, kClusters);
      double* sums = &wanted[codes[i] * (s.d + 2)];
      sums[0] += s.weights[i] > 0;
      sums[1] += s.weights[i] * r[i];
      for (Index j = 0; j < s.d; ++j) sums[2 + j] += s.weights[i] * r[i] * s.z[i][j];
    }
    Room room(s, 0);
    score_moments(trial.context, residuals, {1, {}, 0, false}, room.out);
    room.expect_weights(trial, squares);
    const Dense sums(kClusters, s.d + 2);
    const Column column{reinterpret_cast<const char*>(codes.data()), 8, Dtype::i64};
    cluster_sums(trial.context, residuals, {s.n, 1, column, 0, nullptr}, sums);
    expect_all(trial, "a cluster's sum", sums.data, wanted);
  }
});

}  // namespace
}  // namespace gramfit::selftest
