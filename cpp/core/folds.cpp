// A task copies each fold's rows of its chunk together, and sums them while they are in cache.
#include "core/folds.hpp"

#include <cstring>

#include "core/reduce.hpp"

namespace gramfit {
namespace {

// A copy has this many numbers, or for wide data enough rows to outweigh the merging of its sums.
constexpr Index kCopiedNumbers = 1 << 15;
constexpr Index kLeastRowsPerColumn = 6;
constexpr Index kRowsAhead = 16;

template <int Bytes>
void copy_values(Column from, const Index* rows, Index count, char* to) {
  for (Index i = 0; i < count; ++i) {
    std::memcpy(to + i * Bytes, from.data + rows[i] * from.stride, Bytes);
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
      for (Index i = 0; i < count; ++i) {
        const char* ahead =
            table_.first.data + rows[lesser(i + kRowsAhead, count - 1)] * table_.first.stride;
        for (Index at = 0; at < bytes; at += 64) __builtin_prefetch(ahead + at);
        std::memcpy(to + i * bytes, table_.first.data + rows[i] * table_.first.stride, bytes);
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
