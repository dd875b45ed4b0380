// A read-only view of the user's numbers: a strided matrix, or a list of columns.
//
// Per-instruction-set objects include this file, so its functions are static and its structs have
// no member functions: the linker must never choose between two builds of one symbol.
#pragma once

#include <cstdint>

namespace gramfit {

using Index = std::int64_t;

enum class Dtype { f64, f32, i64, i32, i16, i8, u64, u32, u16, u8, boolean };

// Strides are in bytes and may be zero or negative. Data need not be aligned.
struct Column {
  const char* data;
  Index stride;
  Dtype dtype;
};

struct Table {
  Index rows;
  Index cols;
  Column first;
  Index column_stride;
  const Column* list;  // when set, replaces `first` and `column_stride`
};

static inline Index lesser(Index a, Index b) { return a < b ? a : b; }
static inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
static inline Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

static inline Column column_of(const Table& table, Index j) {
  if (table.list) return table.list[j];
  return {table.first.data + j * table.column_stride, table.first.stride, table.first.dtype};
}

static inline Table columns_of(Table table, Index first, Index count) {
  if (table.list) {
    table.list += first;
  } else {
    table.first.data += first * table.column_stride;
  }
  table.cols = count;
  return table;
}

// Whether each row is a contiguous run of two or more floating-point numbers.
static inline bool is_row_major(const Table& table) {
  if (table.list || table.cols < 2) return false;
  return (table.first.dtype == Dtype::f64 && table.column_stride == 8) ||
         (table.first.dtype == Dtype::f32 && table.column_stride == 4);
}

// A view of doubles, with strides counted in elements.
static inline Table table_of(const double* data, Index rows, Index cols, Index row_step,
                             Index column_step) {
  const Column first{reinterpret_cast<const char*>(data), row_step * 8, Dtype::f64};
  return {rows, cols, first, column_step * 8, nullptr};
}

}  // namespace gramfit
