// The passes over a mixed table, on whole numbers, whose sums are exact.
#include "core/mixed/mixed.hpp"

#include "check.hpp"
#include "core/mixed/mixed_chunk.hpp"

namespace gramfit::selftest {
namespace {

// Two dense columns, two parts of indicators, and if `sparse`, one each of CSR and CSC.
struct MixedSample {
  static constexpr Index kLevels = 5;

  MixedSample(Trial& trial, Index count, bool sparse, bool weighted)
      : n(count),
        d(2 + kLevels * (sparse ? 4 : 2)),
        written(n, d + 1),
        weights(trial.whole(n, weighted ? 0 : 1, weighted ? 3 : 2)),
        origin(trial.whole(d + 1, -2, 3)) {
    for (double& weight : weights) weight *= weight;  // so that the roots are whole too
    for (Index i = 0; i < n; ++i) {
      for (const Index j : {Index{0}, Index{1}, d}) written[i][j] = trial.whole(1, -4, 5)[0];
    }
    rows = {{}, n, d, written.block(0, d, n, 1).table(), {}};
    if (weighted) rows.weights = table_of(weights.data(), n, 1, 1, 0);
    rows.parts.push_back({Part::Kind::dense, 2, written.block(0, 0, n, 2).table(), {}, {}});
    for (Index part = 0; part < 2; ++part) {
      for (Index i = 0; i < n; ++i) {
        // The second part has a level that most rows are of.
        const Index code = part && trial.draw(0, 4) ? 1 : trial.draw(0, kLevels + 1);
        codes[part].push_back(code);
        if (code) written[i][1 + part * kLevels + code] = 1;
      }
      const Table table{n, 1, column(codes[part].data(), Dtype::i64), 0, nullptr};
      rows.parts.push_back({Part::Kind::indicators, kLevels, table, {}, {-1, 0, 1, 2, 3, 4}});
    }
    for (Index part = 0; sparse && part < 2; ++part) add_compressed(trial, part);
  }

  static Column column(const void* data, Dtype dtype) {
    return {static_cast<const char*>(data), 8, dtype};
  }

  // Entries repeat, and those of CSR are in no order.
  void add_compressed(Trial& trial, Index part) {
    const Index left = 2 + (2 + part) * kLevels;
    const auto put = [&](Index i, Index j) {
      indices[part].push_back(part ? i : j);
      written[i][left + j] += values[part].emplace_back(trial.whole(1, -3, 4)[0]);
    };
    starts[part].push_back(0);
    for (Index line = 0; line < (part ? kLevels : n); ++line) {
      if (part) {
        for (Index i = trial.draw(0, 9); i < n; i += trial.draw(0, line ? 9 : 2)) put(i, line);
      } else {
        for (Index more = trial.draw(0, 4); more > 0; --more) put(line, trial.draw(0, kLevels));
      }
      starts[part].push_back(static_cast<Index>(indices[part].size()));
    }
    const Compressed arrays{starts[part].data(),
                            indices[part].data(),
                            true,
                            column(values[part].data(), Dtype::f64),
                            starts[part].back(),
                            0,
                            part ? n : kLevels};
    rows.parts.push_back({part ? Part::Kind::csc : Part::Kind::csr, kLevels, {}, {}, {}, arrays});
  }

  double z(Index i, Index j) const { return written[i][j] - origin[j]; }

  template <class Term>
  double sum(Term term) const {
    double total = 0;
    for (Index i = 0; i < n; ++i) total += weights[i] * term(i);
    return total;
  }

  Index n, d;
  OwnedMatrix written;
  std::vector<double> weights, origin, values[2];
  std::vector<Index> codes[2], starts[2], indices[2];
  MixedRows rows;
};

void check_mixed_sums(Trial& trial, const MixedSample& s) {
  const Index d = s.d;
  const OwnedMatrix cross(d + 1, d), beside(d + 1, 1), vectors(2, d + 1);
  MomentSums all{cross, vectors[0], vectors[1], {}}, own{beside, vectors[0], vectors[1], {}};
  mixed_moments(trial.context, s.rows, s.origin.data(), false, all);
  mixed_column_moments(trial.context, s.rows, s.origin.data(), own);

  std::vector<double> coef = trial.whole(d, -2, 3), zeros(d), residuals(s.n);
  for (Index i = 0; i < s.n; ++i) {
    residuals[i] = s.z(i, d);
    for (Index j = 0; j < d; ++j) residuals[i] -= coef[j] * s.z(i, j);
  }
  const OwnedMatrix hi(1, d + 2), lo(1, d + 2), slope(1, d + 1);
  mixed_residual_sums(trial.context, s.rows, s.origin.data(),
                      {{coef.data(), zeros.data(), 0, 0, d}}, hi, lo, {});
  const Index target = 0;
  mixed_gradient(trial.context, s.rows, s.origin.data(), &target, {coef.data(), 1, d, d},
                 slope.block(0, 0, 1, d), slope[0] + d);
  for (Index j = 0; j < d; ++j) {
    for (Index a = j; a <= d; ++a) {
      trial.expect("a product", cross[a][j], s.sum([&](Index i) { return s.z(i, a) * s.z(i, j); }));
    }
    trial.expect("a product with y", beside[j][0], cross[d][j]);
    trial.expect("a square", vectors[1][j], cross[j][j]);
    const double normal = s.sum([&](Index i) { return residuals[i] * s.z(i, j); });
    trial.expect("a residual sum", hi[0][j], normal);
    trial.expect("a slope", slope[0][j], -normal);
  }
}

void check_mixed_rows(Trial& trial, const MixedSample& s) {
  const Index n = s.n, d = s.d;
  MixedRows x = s.rows;
  x.y = {};
  std::vector<Index> groups, counts(d + 1);
  for (Index i = 0; i < n; ++i) groups.push_back(trial.draw(0, 3));
  const OwnedMatrix by_group(3, d), out(3, n), identity(d + 1, d + 1);
  mixed_group_sums(trial.context, x, s.origin.data(), groups.data(), by_group);
  for (Index j = 0; j < d; ++j) {
    const double wanted = s.sum([&](Index i) { return (groups[i] == j % 3) * s.z(i, j); });
    trial.expect("a group's sum", by_group[j % 3][j], wanted);
  }
  x.weights = {};
  std::vector<double> ones(d, 1);
  for (Index j = 0; j <= d; ++j) identity[j][j] = 1;
  mixed_project(trial.context, x, s.origin.data(), {ones.data(), 1, d, d}, ones.data(),
                out.block(0, 0, 1, n));
  mixed_norms(trial.context, x, s.origin.data(), ones.data(), out[1]);
  mixed_forms(trial.context, x, s.origin.data(), identity, out[2]);
  const auto gaps = std::make_unique<bool[]>(n);
  s.written[n / 2][1] += NAN;
  mixed_gaps(trial.context, x, gaps.get(), counts.data());
  for (Index i = 0; i < n; ++i) {
    trial.expect("a gap", gaps[i], i == n / 2);
    if (gaps[i]) continue;
    double sum = 1, squares = 0;
    for (Index j = 0; j < d; ++j) sum += s.z(i, j), squares += s.z(i, j) * s.z(i, j);
    trial.expect("a prediction", out[0][i], sum);
    trial.expect("a norm", out[1][i], squares);
    trial.expect("a form", out[2][i], 1 + squares);
  }
}

const Check mixed_passes("passes over a mixed table", [](Trial& trial) {
  for (const Index n : {1, 77, 9001}) {
    for (const int kind : {0, 1, 2, 3}) {
      trial.situation = std::to_string(n) + " rows of kind " + std::to_string(kind);
      const MixedSample sample(trial, n, kind / 2, kind % 2);
      check_mixed_sums(trial, sample);
      check_mixed_rows(trial, sample);
    }
  }
});

// Enough chunks for two groups of rows, each of several slabs. stored(i) lists a row's entries.
template <class Stored>
void check_many_slabs(Trial& trial, const MixedRows& rows, const std::vector<double>& origin,
                      Index full, Stored stored) {
  const MixedPlan plan(trial.context, rows, origin.data());
  trial.expect("having 16 chunks", plan.chunks() >= 16, true);
  trial.expect("the number of full columns", plan.full, full);
  const Index d = rows.features;
  const OwnedMatrix cross(d, d), wanted(d, d), vectors(2, d);
  MomentSums out{cross, vectors[0], vectors[1], {}};
  mixed_moments(trial.context, rows, origin.data(), false, out);
  for (Index i = 0; i < rows.count; ++i) {
    std::vector<Entry> row = stored(i);
    for (std::int32_t j = 0; j < d; ++j) {
      if (origin[j] != 0) row.push_back({-origin[j], j});
    }
    for (const Entry& a : row) {
      for (const Entry& b : row) wanted[a.column][b.column] += a.value * b.value;
    }
  }
  for (Index i = 0; i < d; ++i) {
    for (Index j = 0; j < d; ++j) trial.expect("a product", cross[i][j], wanted[i][j]);
  }
}

const Check long_csr("many slabs of CSR", [](Trial& trial) {
  const Index n = 80'000, d = 60;
  std::vector<std::int32_t> starts{0}, indices;
  for (Index i = 0; i < n; ++i) {
    // Most rows hold the full columns as a block. Runs of short rows and of long ones alternate.
    for (const std::int32_t j : {5, 6, 9}) {
      if (trial.draw(0, 20)) indices.push_back(j);
    }
    for (Index more = i / 10'000 % 2 ? 14 : trial.draw(0, 4); more > 0; --more) {
      indices.push_back(static_cast<std::int32_t>(trial.draw(0, d)));
    }
    starts.push_back(static_cast<std::int32_t>(indices.size()));
  }
  const std::vector<double> values = trial.whole(starts.back(), -3, 4);
  const Column numbers = MixedSample::column(values.data(), Dtype::f64);
  const Compressed arrays{starts.data(), indices.data(), false, numbers, starts.back(), 0, d};
  const MixedRows rows{{{Part::Kind::csr, d, {}, {}, {}, arrays}}, n, d, {}, {}};
  std::vector<double> origin(d);
  origin[5] = origin[6] = origin[9] = 2;
  check_many_slabs(trial, rows, origin, 3, [&](Index i) {
    std::vector<Entry> row;
    for (Index at = starts[i]; at < starts[i + 1]; ++at) row.push_back({values[at], indices[at]});
    return row;
  });
});

const Check long_levels("many slabs of indicators", [](Trial& trial) {
  const Index n = 120'000, parts = 6;
  std::vector<Index> codes(parts * n);
  for (Index& code : codes) code = trial.draw(0, 4);
  MixedRows rows{{}, n, 3 * parts, {}, {}};
  for (Index part = 0; part < parts; ++part) {
    const Table table{n, 1, MixedSample::column(&codes[part * n], Dtype::i64), 0, nullptr};
    rows.parts.push_back({Part::Kind::indicators, 3, table, {}, {-1, 0, 1, 2}});
  }
  check_many_slabs(trial, rows, std::vector<double>(rows.features), 0, [&](Index i) {
    std::vector<Entry> row;
    for (Index part = 0; part < parts; ++part) {
      const Index code = codes[part * n + i];
      if (code) row.push_back({1, static_cast<std::int32_t>(3 * part + code - 1)});
    }
    return row;
  });
});

const Check malformed_mixed("malformed sparse arrays", [](Trial& trial) {
  for (Index round = 0; round < 60; ++round) {
    MixedSample s(trial, 200, true, false);
    std::vector<Index>* const arrays[] = {s.codes, s.starts, s.indices};
    std::vector<Index>& spoilt = arrays[round % 3][round % 2];
    const Index wild[] = {-1, 0, 150, INT64_MAX, INT64_MIN};
    spoilt[trial.draw(0, static_cast<Index>(spoilt.size()))] = wild[round % 5];
    const OwnedMatrix cross(s.d + 1, s.d), vectors(2, s.d + 1);
    MomentSums out{cross, vectors[0], vectors[1], {}};
    bool refused = false;
    try {
      mixed_moments(trial.context, s.rows, s.origin.data(), true, out);
    } catch (const std::invalid_argument&) {
      refused = true;
    }
    // The sanitizers judge the rest.
    if (round % 3 < 2 && round % 5 == 3) trial.expect("refusal", refused, true);
  }
});

}  // namespace
}  // namespace gramfit::selftest
