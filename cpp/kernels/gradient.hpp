// The fused gradient on rows where they lie: residuals of four rows, then their share of the
// gradient while those rows are still in L1.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

// How far ahead rows are fetched: enough to cover memory latency at full bandwidth.
constexpr Index kGradientLookaheadBytes = 4096;

template <class T, int Rows>
GRAMFIT_INLINE void gradient_group(const GradientJob& job, Index first, Index ahead) {
  const Index whole = job.x.cols / kWidth * kWidth;
  const int tail = static_cast<int>(job.x.cols - whole);
  const char *row[Rows], *later[Rows];
  GRAMFIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Column x = job.x.first;
    row[r] = x.data + job.rows[first + r] * x.stride;
    later[r] = x.data + job.rows[lesser(first + r + ahead, job.known - 1)] * x.stride;
  }
  const auto each_vector = [&](auto body) __attribute__((always_inline)) {
    Vec z[Rows];
    for (Index j = 0; j < whole; j += kWidth) {
      const Vec origin = load(job.origin + j);
      GRAMFIT_UNROLL
      for (int r = 0; r < Rows; ++r) z[r] = load_as<T>(row[r] + j * sizeof(T)) - origin;
      body(j, z);
    }
    if (tail == 0) return;
    GRAMFIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      z[r] = load_first<T>(row[r] + whole * sizeof(T), tail) - load(job.origin + whole);
    }
    body(whole, z);
  };
  for (Index model = 0; model < job.models; ++model) {
    const double* coef = job.coef + model * job.stride;
    double* gradient = job.gradient + model * job.stride;
    Vec dots[4] = {};
    each_vector([&](Index j, const Vec(&z)[Rows]) __attribute__((always_inline)) {
      const Vec factor = load(coef + j);
      GRAMFIT_UNROLL
      for (int r = 0; r < Rows; ++r) dots[r] = fma(z[r], factor, dots[r]);
    });
    double residual[4] = {};
    add_sums(dots, residual);
    Vec pull[Rows];
    double squares = 0;
    GRAMFIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const double error = residual[r] - job.targets[model][first + r];
      const double weighted = job.weights ? error * job.weights[first + r] : error;
      squares += weighted * error;
      pull[r] = splat(weighted);
    }
    job.squares[model] += squares;
    each_vector([&](Index j, const Vec(&z)[Rows]) __attribute__((always_inline)) {
      if (model == 0 && j * sizeof(T) % kCacheLine == 0) {
        GRAMFIT_UNROLL
        for (int r = 0; r < Rows; ++r) prefetch(later[r] + j * sizeof(T));
      }
      Vec total = z[0] * pull[0];
      GRAMFIT_UNROLL
      for (int r = 1; r < Rows; ++r) total = fma(z[r], pull[r], total);
      store(gradient + j, load(gradient + j) + total);
    });
  }
}

template <class T>
void row_gradient_as(const GradientJob job) {
  const Index row_bytes = job.x.cols * static_cast<Index>(sizeof(T));
  const Index ahead = round_up(ceil_div(kGradientLookaheadBytes, row_bytes), 4);
  Index i = 0;
  for (; i + 4 <= job.count; i += 4) gradient_group<T, 4>(job, i, ahead);
  for (; i < job.count; ++i) gradient_group<T, 1>(job, i, ahead);
}

// With z = x - origin and r = z * coef - target, adds w r z to each model's gradient and w r r to
// its squares. Rows are contiguous float64 or float32; origin and coef are zero-padded to the
// stride; weights (null for ones) and targets follow the order of `rows`.
void row_gradient(const GradientJob& job) {
  (job.x.first.dtype == Dtype::f64 ? row_gradient_as<double> : row_gradient_as<float>)(job);
}

// Moves `coef` by one step, adds the new point to `total`, and clears `gradient` for the next.
void batch_step(const BatchStep& step, double* __restrict gradient, double* __restrict coef,
                double* __restrict velocity, double* __restrict total, Index count) {
  for (Index j = 0; j < count; ++j) {
    const double slope = gradient[j] * step.per_weight + step.penalty * coef[j] + step.drift[j];
    velocity[j] = step.momentum * velocity[j] - step.rate * step.scale[j] * slope;
    total[j] += coef[j] += velocity[j];
    gradient[j] = 0;
  }
}

}  // namespace
}  // namespace gramfit
