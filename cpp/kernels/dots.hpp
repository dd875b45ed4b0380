// Dot products between the columns of strips. Every kernel adds to its output, whose rows must have
// room for a multiple of four entries.
#pragma once

#include "kernels/prefetcher.hpp"

namespace gramfit {
namespace {

// out[i][j] += a[i] . b[j], for A columns of a and B of b.
template <int A, int B>
GRAMFIT_INLINE void dot_tile(const double* a, Index a_stride, const double* b, Index b_stride,
                             Index rows, double* out, Index out_stride, Stream stream) {
  Vec total[A][4] = {};
  for (const double* end = a + rows; a != end; a += kWidth, b += kWidth) {
    stream.advance();
    Vec left[A];
    GRAMFIT_UNROLL
    for (int i = 0; i < A; ++i) left[i] = held(load(a + i * a_stride));
    GRAMFIT_UNROLL
    for (int j = 0; j < B; ++j) {
      const Vec right = held(load(b + j * b_stride));
      GRAMFIT_UNROLL
      for (int i = 0; i < A; ++i) total[i][j] = fma(left[i], right, total[i][j]);
    }
  }
  GRAMFIT_UNROLL
  for (int i = 0; i < A; ++i) add_sums(total[i], out + i * out_stride);
}

// The lower triangle of N columns with themselves.
template <int N>
GRAMFIT_INLINE void triangle_tile(const double* a, Index stride, Index rows, double* out,
                                  Index out_stride, Stream stream) {
  Vec total[N][4] = {};
  for (const double* end = a + rows; a != end; a += kWidth) {
    stream.advance();
    Vec column[N];
    GRAMFIT_UNROLL
    for (int i = 0; i < N; ++i) {
      column[i] = held(load(a + i * stride));
      GRAMFIT_UNROLL
      for (int j = 0; j <= i; ++j) total[i][j] = fma(column[i], column[j], total[i][j]);
    }
  }
  GRAMFIT_UNROLL
  for (int i = 0; i < N; ++i) add_sums(total[i], out + i * out_stride);
}

// Every column of a against B columns at b, which stay in L1.
template <int B>
__attribute__((noinline)) void dot_tiles(Strip a, const double* b, Index b_stride, double* out,
                                         Index out_stride, Prefetcher& ahead) {
  for (Index i = 0; i < a.cols;) {
    // A last tile of one column would wait on latency, so share the rest between two tiles.
    const Index left = a.cols - i;
    const Index take = left == kStripTile + 1 ? left / 2 : lesser(left, kStripTile);
    with_count<kStripTile>(take, [&](auto count) __attribute__((always_inline)) {
      dot_tile<decltype(count)::value, B>(a.data + i * a.stride, a.stride, b, b_stride, a.rows,
                                          out + i * out_stride, out_stride, ahead.next());
    });
    i += take;
  }
}

// out[i][j] += strip[i] . strip[j], for j < features and j <= i.
void strip_gram(Strip strip, Index features, double* out, Index out_stride, Lookahead lookahead) {
  Index tiles = 0;
  for (Index j = 0; j < features; j += 4) {
    tiles += 1 + ceil_div(strip.cols - lesser(j + 4, features), kStripTile);
  }
  Prefetcher ahead(lookahead, tiles, strip.rows / kWidth);
  for (Index j = 0; j < features; j += 4) {
    with_count<4>(features - j, [&](auto count) {
      constexpr int kCols = decltype(count)::value;
      const double* group = strip.data + j * strip.stride;
      triangle_tile<kCols>(group, strip.stride, strip.rows, out + j * out_stride + j, out_stride,
                           ahead.next());
      const Index below = j + kCols;
      const Strip rest{strip.data + below * strip.stride, strip.stride, strip.rows,
                       strip.cols - below};
      dot_tiles<kCols>(rest, group, strip.stride, out + below * out_stride + j, out_stride, ahead);
    });
  }
}

// out[i][j] += a[i] . b[j].
void strip_dots(Strip a, Strip b, double* out, Index out_stride, Lookahead lookahead) {
  Prefetcher ahead(lookahead, ceil_div(a.cols, kStripTile) * ceil_div(b.cols, 4), a.rows / kWidth);
  for (Index j = 0; j < b.cols; j += 4) {
    with_count<4>(b.cols - j, [&](auto count) {
      dot_tiles<decltype(count)::value>(a, b.data + j * b.stride, b.stride, out + j, out_stride,
                                        ahead);
    });
  }
}

// sums[j] += strip[j] . root and squares[j] += strip[j] . strip[j]. No room is needed past them.
void strip_sums(Strip strip, const double* root, double* sums, double* squares) {
  for (Index j = 0; j < strip.cols; ++j) {
    const double* column = strip.data + j * strip.stride;
    Vec first[kStripVectors] = {}, second[kStripVectors] = {};
    for (Index i = 0; i < strip.rows; i += kStripStep) {
      GRAMFIT_UNROLL
      for (int v = 0; v < kStripVectors; ++v) {
        const Vec value = load(column + i + v * kWidth);
        first[v] = fma(value, load(root + i + v * kWidth), first[v]);
        second[v] = fma(value, value, second[v]);
      }
    }
    sums[j] += sum((first[0] + first[1]) + (first[2] + first[3]));
    squares[j] += sum((second[0] + second[1]) + (second[2] + second[3]));
  }
}

}  // namespace
}  // namespace gramfit
