// A task copies each fold's rows of a tile together, and sums them while they are in cache. The
// next tile is fetched meanwhile, since memory gives rows in order far faster than those of a fold.
#include "core/dense/folds.hpp"

#include <cstring>

#include "core/base/codes.hpp"
#include "core/base/reduce.hpp"
#include "core/dense/strip_summer.hpp"

namespace gramfit {
namespace {

// The rows of a copy, and so the rows that are summed for each visit to a fold's sums.
constexpr Index kCopiedRows = 128;
// A chunk has this many rows for each fold and column, to outweigh the merging of its sums.
constexpr Index kLeastRowsPerColumn = 8;

// A column with no gaps also fetches as many items from the row `next` on.
template <int Bytes>
void copy_items(Column from, const Index* rows, Index count, Index next, char* to) {
  Index i = 0;
  for (; from.stride == Bytes && i + 8 <= count; i += 8) {
    __builtin_prefetch(from.data + (next + i) * Bytes, 0, 2);
    for (Index j = i; j < i + 8; ++j)
      std::memcpy(to + j * Bytes, from.data + rows[j] * Bytes, Bytes);
  }
  for (; i < count; ++i) std::memcpy(to + i * Bytes, from.data + rows[i] * from.stride, Bytes);
}

// The table, unless copying its columns fetches them.
Table unfetched(const Table& table) {
  if (!table.cols) return table;
  const Column first = column_of(table, 0);
  return first.stride == size_of(first.dtype) ? Table{} : table;
}

// On short rows a call of memcpy costs more than the copy. The last piece may overlap the others.
template <int Piece>
void copy_in_pieces(Column from, Index bytes, const Index* rows, Index count, char* to) {
  for (Index i = 0; i < count; ++i, to += bytes) {
    const char* row = from.data + rows[i] * from.stride;
    for (Index at = 0; at < bytes - Piece; at += Piece) std::memcpy(to + at, row + at, Piece);
    std::memcpy(to + bytes - Piece, row + bytes - Piece, Piece);
  }
}

// For the targets and weights, which are too short to share out among a kernel's loops.
void fetch(Lookahead ahead) {
  for (const Span* span = ahead.spans; span < ahead.spans + ahead.count; ++span) {
    for (Index at = 0; at < span->bytes; at += 64) __builtin_prefetch(span->data + at);
  }
}

// Room for some rows of a table, which keep their dtypes.
class RowCopy {
 public:
  explicit RowCopy(const Table& from) : table(from), from_(from), storage_(kStride * from.cols) {
    table.rows = kCopiedRows;
    if (is_row_major(from)) {
      table.first = {place(0), from.cols * from.column_stride, from.first.dtype};
      return;
    }
    for (Index j = 0; j < from.cols; ++j) {
      const Dtype dtype = column_of(from, j).dtype;
      columns_.push_back({place(j), size_of(dtype), dtype});
    }
    table.list = columns_.data();
  }

  void take(const Index* rows, Index count, Index next) {
    if (is_row_major(from_)) {
      const Index bytes = table.first.stride;
      return (bytes >= 64   ? copy_in_pieces<64>
              : bytes >= 16 ? copy_in_pieces<16>
                            : copy_in_pieces<8>)(from_.first, bytes, rows, count, place(0));
    }
    for (Index j = 0; j < from_.cols; ++j) {
      const Index bytes = columns_[j].stride;
      (bytes == 8   ? copy_items<8>
       : bytes == 4 ? copy_items<4>
       : bytes == 2 ? copy_items<2>
                    : copy_items<1>)(column_of(from_, j), rows, count, next, place(j));
    }
  }

  Table table;

 private:
  static constexpr Index kStride = kCopiedRows + 8;

  char* place(Index column) const { return reinterpret_cast<char*>(&storage_[column * kStride]); }

  const Table& from_;
  Buffer storage_;
  std::vector<Column> columns_;
};

// One thread's scratch space.
class FoldSummer {
 public:
  FoldSummer(const Kernels& kernels, const Rows& rows, const double* origin, Index folds)
      : rows_(rows),
        size_(SumsLayout(rows).size),
        folds_(folds),
        tile_(folds * kCopiedRows),
        x_(rows.x),
        y_(rows.y),
        weights_(rows.weights),
        job_{{x_.table, y_.table, weights_.table}, origin, nullptr},
        summer_(kernels, job_, 0, kCopiedRows),
        members_(folds * (tile_ + 8)),
        ends_(folds) {}

  void add(Column codes, Index first, Index stop, double* slot) {
    for (Index top = first; top < stop; top += tile_) {
      list_members(codes, top, lesser(top + tile_, stop));
      Index next = top + tile_;
      for (Index fold = 0; fold < folds_; ++fold) {
        for (const Index* rows = members(fold); rows < ends_[fold]; rows += kCopiedRows) {
          const Index count = lesser(kCopiedRows, ends_[fold] - rows);
          add_rows(rows, count, lesser(next, rows_.count() - count), slot + fold * size_);
          next += count;
        }
      }
    }
  }

 private:
  Index* members(Index fold) { return &members_[fold * (tile_ + 8)]; }

  void list_members(Column codes, Index first, Index stop) {
    for (Index fold = 0; fold < folds_; ++fold) ends_[fold] = members(fold);
    with_integer(codes.dtype, [=, folds = folds_, ends = ends_.data()](auto type) {
      for (Index row = first; row < stop; ++row) {
        const auto code = static_cast<Index>(read_as<decltype(type)>(codes, row));
        if (within(code, folds)) *ends[code]++ = row;
      }
    });
  }

  void add_rows(const Index* rows, Index count, Index next, double* total) {
    fetch(upcoming_.ahead({unfetched(rows_.y), unfetched(rows_.weights), {}}, next, count));
    for (RowCopy* copy : {&x_, &y_, &weights_}) copy->take(rows, count, next);
    summer_.add(0, count, total, rows_of(unfetched(rows_.x)), next);
  }

  const Rows& rows_;
  Index size_, folds_, tile_;
  RowCopy x_, y_, weights_;
  MomentJob job_;
  StripSummer summer_;
  PrefetchList upcoming_;
  std::vector<Index> members_;
  std::vector<Index*> ends_;
};

}  // namespace

void fold_moments(Context context, const Rows& rows, const double* origin, Column codes,
                  std::vector<MomentSums>& out) {
  const Index n = rows.count(), d = rows.x.cols, cols = rows.cols();
  const auto folds = static_cast<Index>(out.size());
  if (!n || !folds) return;
  const SumsLayout at(rows);
  Walk walk(n, cols + 1, 0, folds * kCopiedRows, folds * kCopiedRows);
  walk.lengthen_chunks(folds * kLeastRowsPerColumn * d);
  PerWorker<FoldSummer> summers(context.team);
  const Buffer total =
      reduce_sum(context, walk.chunks, cost_of(2 * n * cols, d), folds * at.size,
                 [&](Index index, int worker, double* slot) {
                   summers.get(worker, context.kernels, rows, origin, folds)
                       .add(codes, index * walk.chunk, lesser(n, (index + 1) * walk.chunk), slot);
                 });
  for (Index fold = 0; fold < folds; ++fold) {
    at.copy(&total[fold * at.size], out[fold]);
    finish_moments(context, false, out[fold]);
  }
}

}  // namespace gramfit
