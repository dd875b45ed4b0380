// The loops of robust covariances. A table is row-major and is read where it lies, as
// z = x - origin. `origin`, `coef` and the rows of the sums are padded to whole vectors.
#pragma once

#include "kernels/prefetcher.hpp"

namespace gramfit {
namespace {

// Calls body(j, read) for each vector of a row, where read(row) is z[j:] of the row at that
// address. The row has `Whole` whole vectors, or if that is negative any number.
template <class T, int Whole, class Body>
GRAMFIT_INLINE void each_vector(Index cols, const double* origin, Body body) {
  const Index end = Whole < 0 ? cols / kWidth * kWidth : Whole * kWidth;
  for (Index j = 0; j < end; j += kWidth) {
    const Vec by = load(origin + j);
    body(j, [&](const char* row) GRAMFIT_LAMBDA { return load_as<T>(row + j * sizeof(T)) - by; });
  }
  if (const int tail = static_cast<int>(cols - end)) {
    body(end, [&](const char* row) GRAMFIT_LAMBDA {
      return load_first<T>(row + end * sizeof(T), tail) - load(origin + end);
    });
  }
}

// Calls body(T{}, Count<Whole>{}). In a short row, a loop would cost more than the arithmetic.
template <class Body>
GRAMFIT_INLINE void with_row_type(const Table& x, Body body) {
  constexpr int kMostWhole = 2;
  const auto with_type = [&](auto type) GRAMFIT_LAMBDA {
    if (x.cols / kWidth > kMostWhole) return body(type, Count<-1>{});
    with_count<kMostWhole + 1>(x.cols / kWidth + 1, [&](auto count) GRAMFIT_LAMBDA {
      body(type, Count<decltype(count)::value - 1>{});
    });
  };
  x.first.dtype == Dtype::f64 ? with_type(double{}) : with_type(float{});
}

template <class T, int Whole>
__attribute__((noinline)) void row_dots_as(const Table x, Index first, Index count,
                                           const double* origin, const double* coef, double* out) {
  const Index step = x.first.stride;
  const auto add_four = [&](Index i, Index last) GRAMFIT_LAMBDA {
    const char* row = x.first.data + (first + i) * step;
    Vec dots[4] = {};
    each_vector<T, Whole>(x.cols, origin, [&](Index j, auto read) GRAMFIT_LAMBDA {
      GRAMFIT_UNROLL
      for (int r = 0; r < 4; ++r)
        dots[r] = fma(read(row + lesser(r, last) * step), load(coef + j), dots[r]);
    });
    add_sums(dots, out + i);
  };
  Index i = 0;
  for (; i + 4 <= count; i += 4) add_four(i, 3);
  if (i < count) add_four(i, count - 1 - i);
}

// out[i] += z[row + i] . coef. Up to three entries past `count` change too.
void row_dots(const Table& x, Index row, Index count, const double* origin, const double* coef,
              double* out) {
  with_row_type(x, [&](auto type, auto whole) {
    row_dots_as<decltype(type), decltype(whole)::value>(x, row, count, origin, coef, out);
  });
}

// Replaces the squared norms in `out`, if there is a power, by the roots of
// w c (r * per_unit)^2 / (1 - h)^power, give or take their signs. Returns the greatest leverage h.
// All arrays are padded to whole vectors.
double score_roots(const ScoreJob& job, Index count, double* out) {
  constexpr double kLeastGap = 0x1p-53;
  Vec greatest{}, position{};
  for (int lane = 0; lane < kWidth; ++lane) position[lane] = lane;
  for (Index i = 0; i < count; i += kWidth, position += kWidth) {
    const Vec weight = job.weights ? load(job.weights + i) : splat(1);
    Vec root = load(job.residuals + i) * job.per_unit;
    if (job.weights) root *= job.precision ? weight : square_root(weight);
    if (job.power) {
      const Vec leverage = gated(job.precision ? load(out + i) * weight : load(out + i), weight);
      greatest =
          ((position < static_cast<double>(count)) & (leverage > greatest)) ? leverage : greatest;
      const Vec gap = 1 - leverage > kLeastGap ? 1 - leverage : splat(kLeastGap);
      root /= job.power == 2 ? gap : square_root(gap);
    }
    store(out + i, gated(root, weight));
  }
  double most = 0;
  for (int lane = 0; lane < kWidth; ++lane) most = greatest[lane] > most ? greatest[lane] : most;
  return most;
}

template <class T, int Whole>
__attribute__((noinline)) void scatter_rows_as(const ScatterJob& job, Stream stream) {
  typedef double Two __attribute__((vector_size(16)));
  const Index step = job.x.first.stride, cols = job.x.cols, stride = job.stride;
  const double *const origin = job.origin, *factor = job.factors;
  double *const sums = job.sums, *const totals = job.totals;
  const char* row = job.x.first.data + job.row * step;
  for (const Index *group = job.groups, *end = group + job.count; group < end;
       ++group, ++factor, row += step) {
    const Index code = *group, later = group[kGroupsAhead];
    if (code < 0) continue;
    const Vec by = splat(*factor);
    if (totals) {
      prefetch_to_write(totals, later * Index{sizeof(Two)});
      const Two total = read<Two>(totals + 2 * code) + Two{1, by[0]};
      std::memcpy(totals + 2 * code, &total, sizeof total);
    }
    each_vector<T, Whole>(cols, origin, [&](Index j, auto read) GRAMFIT_LAMBDA {
      if (j * sizeof(double) % kCacheLine == 0) {
        stream.advance<kCacheLine>();
        prefetch_to_write(sums + j, later * stride * Index{sizeof(double)});
      }
      store(sums + code * stride + j, fma(read(row), by, load(sums + code * stride + j)));
    });
  }
}

// sums[groups[i]] += factors[i] * z[row + i], and totals[groups[i]] += [1, factors[i]], except
// where the group is negative.
void scatter_rows(const ScatterJob& job, Lookahead lookahead) {
  const Index lines = job.count * ceil_div(job.x.cols * sizeof(double), kCacheLine);
  const Stream stream = Prefetcher(lookahead, 1, lines).next();
  with_row_type(job.x, [&](auto type, auto whole) {
    scatter_rows_as<decltype(type), decltype(whole)::value>(job, stream);
  });
}

}  // namespace
}  // namespace gramfit
