// Float64 storage, and a writable view of a row-major matrix.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "kernels/kernels.hpp"

namespace gramfit {

// Zeros that start on a cache line and share none with other data.
class Buffer {
 public:
  explicit Buffer(Index size) : storage_(std::calloc(size + 16, sizeof(double)), std::free) {
    if (!storage_) throw std::bad_alloc();
    const auto address = reinterpret_cast<std::uintptr_t>(storage_.get());
    data_ = static_cast<double*>(storage_.get()) + (64 - address % 64) / sizeof(double);
  }

  double* data() const { return data_; }
  double& operator[](Index i) const { return data_[i]; }

 private:
  std::unique_ptr<void, void (*)(void*)> storage_;
  double* data_;
};

struct Matrix {
  double* data;
  Index rows;
  Index cols;
  Index stride;

  double* operator[](Index i) const { return data + i * stride; }
  Matrix block(Index top, Index left, Index height, Index width) const {
    return {data + top * stride + left, height, width, stride};
  }
  Table table() const { return table_of(data, rows, cols, stride, 1); }
  Table transposed() const { return table_of(data, cols, rows, 1, stride); }
  void fill(double value) const {
    for (Index i = 0; i < rows; ++i) std::fill_n((*this)[i], cols, value);
  }
};

// A matrix of zeros with its own storage. Rows are an odd number of cache lines apart, so that a
// walk down a column does not fall into one cache set.
class OwnedMatrix : public Matrix {
 public:
  OwnedMatrix(Index height, Index width)
      : Matrix{nullptr, height, width, round_up(width, 8) | 8}, storage_(height * stride) {
    data = storage_.data();
  }

  // The rows, seen as the columns of a strip.
  Strip strip(Index length) const { return {data, stride, length, rows}; }

 private:
  Buffer storage_;
};

inline Strip columns_of(Strip strip, Index first, Index count) {
  return {strip.data + first * strip.stride, strip.stride, strip.rows, count};
}

}  // namespace gramfit
