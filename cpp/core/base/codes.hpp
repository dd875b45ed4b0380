// Reading and checking the integers of a column, in their own dtype.
#pragma once

#include <cstring>
#include <stdexcept>

#include "kernels/table.hpp"

namespace gramfit {

inline bool within(Index index, Index count) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(count);
}

template <class T>
T read_as(Column column, Index i) {
  T value;
  std::memcpy(&value, column.data + i * column.stride, sizeof value);
  return value;
}

// Calls visit(T{}) for an integer dtype.
template <class Visit>
auto with_integer(Dtype dtype, Visit visit) {
  switch (dtype) {
    case Dtype::i64:
      return visit(std::int64_t{});
    case Dtype::i32:
      return visit(std::int32_t{});
    case Dtype::i16:
      return visit(std::int16_t{});
    case Dtype::i8:
      return visit(std::int8_t{});
    case Dtype::u64:
      return visit(std::uint64_t{});
    case Dtype::u32:
      return visit(std::uint32_t{});
    case Dtype::u16:
      return visit(std::uint16_t{});
    default:
      return visit(std::uint8_t{});
  }
}

// Copies `count` codes from `row`, or -1 where a weight (null for ones) is zero. It is the copy
// that is checked, so that another thread cannot move a code past `limit` afterwards.
inline void read_groups(Column codes, Index row, Index count, const double* weights, Index limit,
                        Index* groups) {
  if (codes.dtype == Dtype::f64 || codes.dtype == Dtype::f32)
    throw std::invalid_argument("codes must be integers");
  with_integer(codes.dtype, [=](auto type) {
    for (Index i = 0; i < count; ++i) {
      const bool absent = weights && weights[i] == 0;
      const Index code = absent ? -1 : static_cast<Index>(read_as<decltype(type)>(codes, row + i));
      if (!absent && !within(code, limit))
        throw std::invalid_argument("codes has an index out of range");
      groups[i] = code;
    }
  });
}

}  // namespace gramfit
