// The passes over a mixed table that look at one row at a time.
#include <cmath>

#include "core/mixed/mixed_chunk.hpp"

namespace gramfit {

void mixed_norms(Context context, const MixedRows& rows, const double* origin, const double* scale,
                 double* out) {
  const MixedPlan plan(context, rows, origin);
  const auto square = [&](double value, Index j) { return value * scale[j] * (value * scale[j]); };
  double empty = 0;
  for (Index j = 0; j < rows.features; ++j) empty += square(plan.rest[j], j);
  std::vector<double> dense_scale;
  for (const Index j : plan.dense) dense_scale.push_back(scale[j]);
  each_chunk(context, plan, plan.cost(0), [&](MixedChunk& chunk, int) {
    chunk.read(MixedChunk::Order::sorted);
    chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
      double norms[kMaxPackedRows];
      context.kernels.strip_norms(columns_of(strip, 0, plan.dense_cols()), dense_scale.data(),
                                  norms);
      for (Index i = 0; i < count; ++i) {
        double sum = empty;
        for (const Entry* entry = chunk.begin(row + i); entry < chunk.end(row + i); ++entry) {
          const auto [value, j] = *entry;
          sum += square(value - plan.rest[j], j) - square(plan.rest[j], j);
        }
        out[chunk.first + row + i] = norms[i] + (sum < 0 ? 0 : sum);
      }
    });
  });
}

void mixed_forms(Context context, const MixedRows& rows, const double* origin, Matrix form,
                 double* out) {
  const MixedPlan plan(context, rows, origin);
  const Index d = rows.features;
  // A row is the empty row e = [1, -rest] plus what it stores, s: e F e' + 2 e F s' + s F s'.
  std::vector<double> image(d + 1);
  for (Index j = 0; j <= d; ++j) {
    image[j] = form[j][0] - context.kernels.dot(form[j] + 1, plan.rest.data(), d);
  }
  const double empty = image[0] - context.kernels.dot(image.data() + 1, plan.rest.data(), d);
  const auto visit = [&](MixedChunk& chunk, int) {
    std::vector<Entry> stored;
    chunk.read(MixedChunk::Order::any);
    chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
      for (Index i = 0; i < count; ++i) {
        stored.assign(chunk.begin(row + i), chunk.end(row + i));
        for (Index c = 0; c < plan.dense_cols(); ++c) {
          const auto j = static_cast<std::int32_t>(plan.dense[c]);
          stored.push_back({strip.data[c * strip.stride + i], j});
        }
        double sum = empty;
        for (auto a = stored.begin(); a != stored.end(); ++a) {
          const double* line = form[a->column + 1] + 1;
          double inner = image[a->column + 1];
          for (auto b = stored.begin(); b != a; ++b) inner += b->value * line[b->column];
          sum += a->value * (2 * inner + a->value * line[a->column]);
        }
        out[chunk.first + row + i] = sum;
      }
    });
  };
  each_chunk(context, plan, plan.cost(10 * plan.row_size), visit);
}

void mixed_gaps(Context context, const MixedRows& rows, bool* gaps, Index* counts) {
  const MixedPlan plan(context, rows, nullptr);
  const Index d = rows.features, p = plan.dense_cols(), size = d + rows.y.cols + 1;
  PerWorker<std::vector<Index>> tallies(context.team);
  const auto visit = [&](MixedChunk& chunk, int worker) {
    std::vector<Index>& tally = tallies.get(worker, size);
    const auto mark = [&](Index i, Index j, double value) {
      if (!std::isnan(value) || chunk.weights[i] <= 0) return;
      gaps[chunk.first + i] = true;
      ++tally[j];
    };
    chunk.read(MixedChunk::Order::sorted);
    std::fill_n(gaps + chunk.first, chunk.count, false);
    chunk.each_strip(false, [&](Index row, Index count, Strip strip) {
      for (Index c = 0; c + 1 < strip.cols; ++c) {
        const Index j = c < p ? plan.dense[c] : d + c - p;
        for (Index i = 0; i < count; ++i) mark(row + i, j, strip.data[c * strip.stride + i]);
      }
    });
    for (Index i = 0; i < chunk.count; ++i) {
      mark(i, size - 1, chunk.weights[i]);
      for (const Entry* entry = chunk.begin(i); entry < chunk.end(i); ++entry) {
        mark(i, entry->column, entry->value);
      }
    }
  };
  each_chunk(context, plan, plan.cost(0), visit);
  for (int worker = 0; worker < context.team.size(); ++worker) {
    const std::vector<Index>& tally = tallies.get(worker);
    for (std::size_t j = 0; j < tally.size(); ++j) counts[j] += tally[j];
  }
}

// Each task has groups of its own, and adds their rows in order, so their number changes no bit.
void mixed_group_sums(Context context, const MixedRows& rows, const double* origin,
                      const Index* groups, Matrix out) {
  const MixedPlan plan(context, rows, origin);
  const Index tasks = context.team.size(), share = ceil_div(out.rows, tasks);
  const Buffer totals(out.rows);
  for (Index index = 0; index < plan.chunks(); ++index) {
    const auto add = [&](Index task, int) {
      MixedChunk chunk(context.kernels, plan);
      chunk.weigh(index * plan.chunk, plan.chunk, MixedChunk::Factor::presence);
      const Index* group_of = groups + chunk.first;
      for (Index i = 0; i < chunk.count; ++i) {
        const bool taken =
            task * share <= group_of[i] && group_of[i] < lesser(out.rows, (task + 1) * share);
        chunk.factors[i] = taken ? chunk.weights[i] : 0;
      }
      chunk.read(MixedChunk::Order::any);
      chunk.each_strip(true, [&](Index row, Index count, Strip strip) {
        for (Index i = row; i < row + count; ++i) {
          if (chunk.factors[i] == 0) continue;
          double* sums = out[group_of[i]];
          totals[group_of[i]] += chunk.factors[i];
          for (Index c = 0; c < plan.dense_cols(); ++c) {
            sums[plan.dense[c]] += strip.data[c * strip.stride + i - row];
          }
          for (const Entry* entry = chunk.begin(i); entry < chunk.end(i); ++entry) {
            sums[entry->column] += entry->value;
          }
        }
      });
    };
    context.team.run(tasks, plan.cost(30) / static_cast<double>(plan.chunks()), add);
  }
  context.team.run(tasks, cost_of(out.rows * out.cols), [&](Index task, int) {
    for (Index g = task * share; g < lesser(out.rows, (task + 1) * share); ++g) {
      context.kernels.axpy(-totals[g], plan.rest.data(), out[g], out.cols);
    }
  });
}

}  // namespace gramfit
