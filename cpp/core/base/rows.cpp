#include "core/base/rows.hpp"

namespace gramfit {
namespace {

// A multiple of every instruction set's strip step.
constexpr Index kStripGrain = 32;
// Long enough to hide the merge and the cold start of a chunk, short enough to share out evenly.
constexpr Index kChunkBytes = 2 << 20;
constexpr Index kLeastStripsPerChunk = 4;

}  // namespace

Index size_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::f64:
    case Dtype::i64:
    case Dtype::u64:
      return 8;
    case Dtype::f32:
    case Dtype::i32:
    case Dtype::u32:
      return 4;
    case Dtype::i16:
    case Dtype::u16:
      return 2;
    default:
      return 1;
  }
}

Walk::Walk(Index count, Index width, Index strip_bytes, Index least_strip, Index most_strip)
    : rows(count) {
  const Index row_bytes = std::max<Index>(width, 1) * 8;
  strip = std::clamp(strip_bytes / row_bytes / kStripGrain * kStripGrain, least_strip, most_strip);
  strip = lesser(strip, round_up(std::max<Index>(rows, 1), kStripGrain));
  chunk = strip * std::max(kChunkBytes / (strip * row_bytes), kLeastStripsPerChunk);
  chunks = ceil_div(rows, chunk);
}

void Walk::lengthen_chunks(Index least_rows) {
  if (least_rows <= chunk) return;
  // A power of two, so that the usual teams get equal shares.
  for (chunks = 1; 2 * chunks * least_rows <= rows;) chunks *= 2;
  chunk = round_up(std::max<Index>(ceil_div(rows, chunks), 1), strip);
  chunks = ceil_div(rows, chunk);
}

Walk light_walk(const Table& x, Index rows, Index width) {
  // Rows are one stream, and their strips can stay in L1. Columns are read fast only in long runs.
  return is_row_major(x) ? Walk(rows, width, 20 << 10) : Walk(rows, width, 256 << 10, 64, 512);
}

void PrefetchList::add(const Table& table, Index row, Index count) {
  if (table.cols == 0) return;
  const Column first = table.first;
  if (!table.list && table.column_stride == size_of(first.dtype) && first.stride > 0 &&
      first.stride <= 2 * table.cols * table.column_stride) {
    const Index bytes = (count - 1) * first.stride + table.cols * table.column_stride;
    return spans_.push_back({first.data + row * first.stride, bytes});
  }
  for (Index j = 0; j < table.cols; ++j) {
    const Column column = column_of(table, j);
    if (column.stride != size_of(column.dtype)) continue;
    spans_.push_back({column.data + row * column.stride, count * column.stride});
  }
}

Lookahead PrefetchList::ahead(const Rows& rows, Index row, Index count) {
  spans_.clear();
  count = lesser(count, rows.count() - row);
  if (count > 0) {
    for (const Table* table : {&rows.weights, &rows.x, &rows.y}) add(*table, row, count);
  }
  return {spans_.data(), static_cast<Index>(spans_.size())};
}

StripPacker::StripPacker(const Kernels& kernels, const Rows& rows, const double* origin,
                         Index most_rows)
    : kernels_(kernels), rows_(rows), origin_(origin), storage_(rows.cols() + 1, most_rows) {}

Strip StripPacker::pack(Index row, Index count, WeightTotals* totals, Weigher* weigher) {
  const Strip strip = storage_.strip(round_up(count, kernels_.strip_step));
  const Strip root = columns_of(strip, rows_.cols(), 1);
  if (weigher) {
    weigher->roots(row, count, root, totals);
  } else if (rows_.weighted()) {
    kernels_.pack_strip(rows_.weights, row, count, nullptr, nullptr, root);
    kernels_.take_roots(root.data, root.rows, totals);
  } else {
    if (ones_ != count) {
      std::fill(std::fill_n(root.data, count, 1.0), root.data + root.rows, 0.0);
      ones_ = count;
    }
    totals->sum += static_cast<double>(count);
    totals->count += static_cast<double>(count);
  }
  const double* factor = weigher || rows_.weighted() ? root.data : nullptr;
  const Index d = rows_.x.cols;
  kernels_.pack_strip(rows_.x, row, count, origin_, factor, columns_of(strip, 0, d));
  kernels_.pack_strip(rows_.y, row, count, origin_ + d, factor, columns_of(strip, d, rows_.y.cols));
  return strip;
}

}  // namespace gramfit
