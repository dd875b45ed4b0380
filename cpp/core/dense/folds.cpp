// A task copies each fold's rows of its chunk together, and sums them while they are in cache.
#include "core/dense/folds.hpp"

#include <cstring>

#include "core/base/reduce.hpp"

namespace gramfit {
namespace {

// A copy has this many numbers, or for wide data enough rows to outweigh the merging of its sums.
constexpr Index kCopiedNumbers = 1 << 14;
constexpr Index kLeastRowsPerColumn = 6;

template <int Bytes>
void copy_values(Column from, const Index* rows, Index count, char* to) {
  for (Index i = 0; i < count; ++i) {
    std::memcpy(to + i * Bytes, from.data + rows[i] * from.stride, Bytes);
  }
}

// On short rows a call of memcpy costs more than the copy. The last piece may overlap the others.
inline void copy_row(const char* from, Index bytes, char* to) {
  if (bytes < 16 || bytes > 256) return static_cast<void>(std::memcpy(to, from, bytes));
  for (Index at = 0; at < bytes - 16; at += 16) std::memcpy(to + at, from + at, 16);
  std::memcpy(to + bytes - 16, from + bytes - 16, 16);
}

// Memory gives rows in order several times faster than it gives those of one fold.
void fetch_in_order(const Table& table, Index first, Index stop) {
  if (!is_row_major(table) || table.first.stride != table.cols * table.column_stride) return;
  const volatile char* data = table.first.data;
  for (Index at = first * table.first.stride; at < stop * table.first.stride; at += 64) {
    [[maybe_unused]] const char byte = data[at];
  }
}

// Room for some rows of a table, which keep their dtypes.
class RowCopy {
 public:
  RowCopy(const Table& table, Index most_rows)
      : table_(table),
        stride_(round_up(most_rows, 8) | 8),
        storage_(stride_ * table.cols),
        columns_(table.cols) {}

  Table take(const Index* rows, Index count) {
    if (is_row_major(table_)) {
      const Index bytes = table_.cols * table_.column_stride;
      char* to = reinterpret_cast<char*>(storage_.data());
      const Column from = table_.first;
      for (Index i = 0; i < count; ++i) {
        copy_row(from.data + rows[i] * from.stride, bytes, to + i * bytes);
      }
      return {count, table_.cols, {to, bytes, table_.first.dtype}, table_.column_stride, nullptr};
    }
    for (Index j = 0; j < table_.cols; ++j) {
      const Column from = column_of(table_, j);
      const Index bytes = size_of(from.dtype);
      char* to = reinterpret_cast<char*>(&storage_[j * stride_]);
      (bytes == 8   ? copy_values<8>
       : bytes == 4 ? copy_values<4>
       : bytes == 2 ? copy_values<2>
                    : copy_values<1>)(from, rows, count, to);
      columns_[j] = {to, bytes, from.dtype};
    }
    return {count, table_.cols, {}, 0, columns_.data()};
  }

 private:
  const Table& table_;
  Index stride_;
  Buffer storage_;
  std::vector<Column> columns_;
};

// A fold's sums lie together: the cross products, the sums, the squares and the totals of weights.
Index sums_size(const Rows& rows) { return (rows.cols() + 1) * rows.x.cols + 2 * rows.cols() + 3; }

// One thread's scratch space.
class FoldSummer {
 public:
  FoldSummer(Context context, const Rows& rows, const double* origin, Index folds, Index most_rows)
      : context_{context.kernels, alone_, context.blocking},
        rows_(rows),
        origin_(origin),
        most_rows_(most_rows),
        x_(rows.x, most_rows),
        y_(rows.y, most_rows),
        weights_(rows.weights, most_rows),
        members_(folds),
        part_(sums_size(rows)) {}

  void add(const Index* codes, Index first, Index stop, double* slot) {
    const auto folds = static_cast<Index>(members_.size());
    for (auto& members : members_) members.clear();
    for (Index row = first; row < stop; ++row) {
      if (const Index code = codes[row]; 0 <= code && code < folds) members_[code].push_back(row);
    }
    fetch_in_order(rows_.x, first, stop);
    for (Index fold = 0; fold < folds; ++fold) {
      const auto count = static_cast<Index>(members_[fold].size());
      for (Index done = 0; done < count; done += most_rows_) {
        add_rows(&members_[fold][done], lesser(most_rows_, count - done),
                 slot + fold * sums_size(rows_));
      }
    }
  }

 private:
  void add_rows(const Index* rows, Index count, double* total) {
    const Index d = rows_.x.cols, cols = rows_.cols(), size = sums_size(rows_);
    std::fill_n(part_.data(), size, 0.0);
    double* vectors = &part_[(cols + 1) * d];
    MomentSums sums{{part_.data(), cols + 1, d, d}, vectors, vectors + cols, {}};
    const Rows copied{x_.take(rows, count), y_.take(rows, count), weights_.take(rows, count)};
    moments(context_, {copied, origin_, nullptr}, false, sums);
    part_[size - 3] = sums.weights.sum;
    part_[size - 2] = sums.weights.log_sum;
    part_[size - 1] = sums.weights.count;
    context_.kernels.axpy(1, part_.data(), total, size);
  }

  Team alone_{1};
  Context context_;
  const Rows& rows_;
  const double* origin_;
  Index most_rows_;
  RowCopy x_, y_, weights_;
  std::vector<std::vector<Index>> members_;
  Buffer part_;
};

}  // namespace

void fold_moments(Context context, const Rows& rows, const double* origin, const Index* codes,
                  std::vector<MomentSums>& out) {
  const Index n = rows.count(), d = rows.x.cols, cols = rows.cols(), size = sums_size(rows);
  const auto folds = static_cast<Index>(out.size());
  if (!n || !folds) return;
  const Index copied = std::max(kCopiedNumbers / (cols + 1), kLeastRowsPerColumn * d + 1);
  const Index chunk = folds * copied, most_rows = lesser(copied, n);
  PerWorker<FoldSummer> summers(context.team);
  const Buffer total =
      reduce_sum(context, ceil_div(n, chunk), cost_of(2 * n * cols, d), folds * size,
                 [&](Index index, int worker, double* slot) {
                   summers.get(worker, context, rows, origin, folds, most_rows)
                       .add(codes, index * chunk, lesser(n, (index + 1) * chunk), slot);
                 });
  for (Index fold = 0; fold < folds; ++fold) {
    const double *cross = &total[fold * size], *vectors = cross + (cols + 1) * d;
    for (Index i = 0; i <= cols; ++i) std::copy_n(cross + i * d, d, out[fold].cross[i]);
    std::copy_n(vectors, cols, out[fold].sums);
    std::copy_n(vectors + cols, cols, out[fold].squares);
    out[fold].weights = {cross[size - 3], cross[size - 2], cross[size - 1]};
  }
}

}  // namespace gramfit
