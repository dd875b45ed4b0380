// Packing: the only code that knows the layout and dtype of the input.
//
// Each packed value is (x - shift[column]) * root[row]. `shift` and `root` may be null. A row whose
// root is zero becomes zeros whatever it holds. `root` is padded like a strip column.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

struct Flag {
  std::uint8_t byte;
  explicit operator double() const { return byte != 0; }
};

template <class Body>
GRAMFIT_INLINE void with_dtype(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::f64:
      return body(double{});
    case Dtype::f32:
      return body(float{});
    case Dtype::i64:
      return body(std::int64_t{});
    case Dtype::i32:
      return body(std::int32_t{});
    case Dtype::i16:
      return body(std::int16_t{});
    case Dtype::i8:
      return body(std::int8_t{});
    case Dtype::u64:
      return body(std::uint64_t{});
    case Dtype::u32:
      return body(std::uint32_t{});
    case Dtype::u16:
      return body(std::uint16_t{});
    case Dtype::u8:
      return body(std::uint8_t{});
    case Dtype::boolean:
      return body(Flag{});
  }
}

template <bool Weighted>
GRAMFIT_INLINE Vec weigh(Vec value, const double* root, Index row) {
  if constexpr (Weighted) return gated(value * load(root + row), load(root + row));
  return value;
}

template <class T, bool Weighted>
Index pack_contiguous(const char* from, Index count, double shift, const double* root,
                      double* out) {
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    // The same row of the next strip: the hardware cannot follow many columns by itself.
    prefetch(from, (i + count) * static_cast<Index>(sizeof(T)));
    store(out + i, weigh<Weighted>(load_as<T>(from + i * sizeof(T)) - shift, root, i));
  }
  return i;
}

// Rows [done, count) of one column, counted from `row`.
template <bool Weighted>
void pack_column(Column column, Index row, Index done, Index count, double shift,
                 const double* root, double* out) {
  const char* from = column.data + row * column.stride;
  if (done == 0 && column.dtype == Dtype::f64 && column.stride == 8) {
    done = pack_contiguous<double, Weighted>(from, count, shift, root, out);
  } else if (done == 0 && column.dtype == Dtype::f32 && column.stride == 4) {
    done = pack_contiguous<float, Weighted>(from, count, shift, root, out);
  }
  if (done == count) return;
  with_dtype(column.dtype, [&](auto type) {
    for (Index i = done; i < count; ++i) {
      const double value = static_cast<double>(read<decltype(type)>(from + i * column.stride));
      out[i] = !Weighted ? value - shift : root[i] != 0 ? (value - shift) * root[i] : 0;
    }
  });
}

// One square of kWidth rows and Cols columns, turned on its side.
template <class T, bool Weighted, int Cols>
GRAMFIT_INLINE void pack_square(const char* from, Index row_stride, Index ahead, Vec shift,
                                const double* root, Index i, double* out, Index out_stride) {
  Vec square[kWidth];
  GRAMFIT_UNROLL
  for (int r = 0; r < kWidth; ++r) {
    const char* row = from + r * row_stride;
    prefetch(row, ahead);
    square[r] = (Cols == kWidth ? load_as<T>(row) : load_first<T>(row, Cols)) - shift;
  }
  transpose(square);
  GRAMFIT_UNROLL
  for (int c = 0; c < Cols; ++c) store(out + c * out_stride, weigh<Weighted>(square[c], root, i));
}

// Packs whole squares of a row-major table and returns the number of rows done.
template <class T, bool Weighted>
Index pack_squares(const Table& table, Index row, Index count, const double* shift,
                   const double* root, Strip out) {
  const Index stride = table.first.stride, cols = table.cols;
  const Index rows = count / kWidth * kWidth, whole = cols / kWidth * kWidth;
  const char* base = table.first.data + row * stride;
  // A band of rows stays in L1 while its columns are taken a square at a time.
  constexpr Index kBand = 64;
  // On narrow data, the arithmetic between two strips is too short to fetch the next by itself.
  const Index ahead = count / 4 * stride;
  for (Index top = 0; top < rows; top += kBand) {
    const Index bottom = lesser(top + kBand, rows);
    const auto pack_band = [&](Index j, auto width) {
      constexpr int kCols = decltype(width)::value;
      const char* shifts = reinterpret_cast<const char*>(shift ? shift + j : nullptr);
      const Vec by = !shift            ? Vec{}
                     : kCols == kWidth ? load_as<double>(shifts)
                                       : load_first<double>(shifts, kCols);
      for (Index i = top; i < bottom; i += kWidth) {
        pack_square<T, Weighted, kCols>(base + i * stride + j * sizeof(T), stride, ahead, by, root,
                                        i, out.data + j * out.stride + i, out.stride);
      }
    };
    for (Index j = 0; j < whole; j += kWidth) pack_band(j, Count<kWidth>{});
    if (whole < cols) {
      with_count<kWidth - 1>(cols - whole, [&](auto width) { pack_band(whole, width); });
    }
  }
  return rows;
}

template <bool Weighted>
void pack_strip_as(const Table& table, Index row, Index count, const double* shift,
                   const double* root, Strip out) {
  Index done = 0;
  if (is_row_major(table)) {
    done = table.first.dtype == Dtype::f64
               ? pack_squares<double, Weighted>(table, row, count, shift, root, out)
               : pack_squares<float, Weighted>(table, row, count, shift, root, out);
  }
  if (done == out.rows) return;
  for (Index j = 0; j < table.cols; ++j) {
    double* column = out.data + j * out.stride;
    pack_column<Weighted>(column_of(table, j), row, done, count, shift ? shift[j] : 0, root,
                          column);
    for (Index i = count; i < out.rows; ++i) column[i] = 0;
  }
}

// Rows [row, row + count) of every column into `out`, padded with zeros to out.rows.
void pack_strip(const Table& table, Index row, Index count, const double* shift, const double* root,
                Strip out) {
  (root ? pack_strip_as<true> : pack_strip_as<false>)(table, row, count, shift, root, out);
}

// The first `panels` whole panels of a row-major table.
template <class T>
void copy_panels(const Table& table, Index row, Index panels, const double* shift,
                 const double* root, Panels out) {
  constexpr Index kBand = 8;  // rows read side by side, so that whole cache lines are written
  const Index stride = table.first.stride;
  for (Index top = 0; top < out.rows; top += kBand) {
    const Index bottom = lesser(top + kBand, out.rows);
    for (Index j = 0; j < panels * kPanelWidth; j += kWidth) {
      const Vec by = shift ? load(shift + j) : Vec{};
      const char* from = table.first.data + (row + top) * stride + j * sizeof(T);
      double* to = out.data + j / kPanelWidth * out.stride + j % kPanelWidth;
      const bool starts_line = j * sizeof(T) % kCacheLine == 0;
      for (Index i = top; i < bottom; ++i, from += stride) {
        if (starts_line) prefetch(from, kBand * stride);
        const Vec value = load_as<T>(from) - by;
        store(to + i * kPanelWidth, root ? gated(value * root[i], splat(root[i])) : value);
      }
    }
  }
}

// Rows [row, row + out.rows) of every column into `out`. The last panel is padded with zeros.
void pack_panels(const Table& table, Index row, const double* shift, const double* root,
                 Panels out) {
  Index done = 0;
  if (is_row_major(table)) {
    done = table.cols / kPanelWidth;
    (table.first.dtype == Dtype::f64 ? copy_panels<double> : copy_panels<float>)(table, row, done,
                                                                                 shift, root, out);
  }
  constexpr Index kStride = kMaxPackedRows + 8;
  alignas(64) double columns[kPanelWidth * kStride];
  const Index padded = round_up(out.rows, kWidth);
  for (Index first = done * kPanelWidth; first < table.cols; first += kPanelWidth) {
    const Index cols = lesser(kPanelWidth, table.cols - first);
    pack_strip(columns_of(table, first, cols), row, out.rows, shift ? shift + first : nullptr, root,
               {columns, kStride, padded, cols});
    double* panel = out.data + first / kPanelWidth * out.stride;
    for (Index i = 0; i < padded; i += kWidth) {
      for (Index j = 0; j < kPanelWidth; j += kWidth) {
        Vec square[kWidth];
        GRAMFIT_UNROLL
        for (int c = 0; c < kWidth; ++c) {
          square[c] = j + c < cols ? load(columns + (j + c) * kStride + i) : Vec{};
        }
        transpose(square);
        GRAMFIT_UNROLL
        for (int r = 0; r < kWidth; ++r) store(panel + (i + r) * kPanelWidth + j, square[r]);
      }
    }
  }
}

// out[i * row_step + j * column_step] = table[rows[i], j].
void gather(const Table& table, const Index* rows, Index count, double* out, Index row_step,
            Index column_step) {
  for (Index j = 0; j < table.cols; ++j) {
    const Column column = column_of(table, j);
    with_dtype(column.dtype, [&](auto type) {
      for (Index i = 0; i < count; ++i) {
        out[i * row_step + j * column_step] =
            static_cast<double>(read<decltype(type)>(column.data + rows[i] * column.stride));
      }
    });
  }
}

// Replaces a padded column of weights by their square roots, and adds to `totals`. A negative
// weight becomes NaN, which then shows in every sum.
void take_roots(double* weights, Index count, WeightTotals* totals) {
  // A logarithm per row would cost more than the fit, so multiply mantissas and add exponents.
  constexpr std::int64_t kMantissa = (std::int64_t{1} << 52) - 1, kBias = 1023;
  typedef std::uint64_t UnsignedBits __attribute__((vector_size(sizeof(Vec))));
  Vec total{}, used{}, mantissas = splat(1);
  Bits exponents{};
  for (Index i = 0; i < count; i += kWidth) {
    const Vec weight = load(weights + i), root = square_root(weight);
    store(weights + i, root);
    const Vec one = gated(splat(1), weight);
    total += weight;
    used += one;
    const Bits bits = (Bits)(root + (1 - one));
    exponents += (Bits)((UnsignedBits)bits >> 52) - kBias;
    mantissas *= (Vec)((bits & kMantissa) | (kBias << 52));
  }
  totals->sum += sum(total);
  totals->count += sum(used);
  for (int lane = 0; lane < kWidth; ++lane) {
    const double exponent = static_cast<double>(exponents[lane]);
    totals->log_sum += 2 * (__builtin_log(mantissas[lane]) + exponent * 0.6931471805599453);
  }
}

}  // namespace
}  // namespace gramfit
