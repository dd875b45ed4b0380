// Reading and checking the integers of a column, in their own dtype.
#pragma once

#include <cstring>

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

}  // namespace gramfit
