#include "core/solvers/updated_cholesky.hpp"

#include <cmath>
#include <utility>

#include "core/linalg/cholesky.hpp"

namespace gramfit {
namespace {

// This many columns that come or go share one reading of the factor, and stay in cache.
constexpr Index kBlock = 16;
// With more new columns than this and a quarter of the old, a new factorisation is quicker.
constexpr Index kLeastToRefactor = 48;

}  // namespace

UpdatedCholesky::UpdatedCholesky(Context context, Matrix gram, const double* ridge)
    : context_(context),
      gram_(gram),
      ridge_(ridge),
      upper_(0, 0),
      block_(kBlock + 1, gram.rows),
      held_(gram.rows) {}

// Most faces are far smaller than the matrix, and clearing room for all of it can outlast a solve.
void UpdatedCholesky::reserve(Index count) {
  if (count <= upper_.rows) return;
  const Index room = lesser(count + count / 4 + kBlock, gram_.rows);
  OwnedMatrix larger(room, room);
  for (Index i = 0; i < size(); ++i) std::copy_n(upper_[i] + i, size() - i, larger[i] + i);
  upper_ = std::move(larger);
}

void UpdatedCholesky::forward(double* v) const {
  for (Index i = 0, n = size(); i < n; ++i) {
    if (v[i] == 0) continue;  // as most are, for sparse columns
    v[i] /= upper_[i][i];
    context_.kernels.axpy(-v[i], upper_[i] + i + 1, v + i + 1, n - i - 1);
  }
}

void UpdatedCholesky::backward(double* v) const {
  for (Index n = size(), i = n - 1; i >= 0; --i) {
    v[i] = (v[i] - context_.kernels.dot(upper_[i] + i + 1, v + i + 1, n - i - 1)) / upper_[i][i];
  }
}

double UpdatedCholesky::project(Index j, double* column) const {
  for (Index i = 0; i < size(); ++i) column[i] = gram_[j][members_[i]];
  forward(column);
  return diagonal(j) - context_.kernels.dot(column, column, size());
}

void UpdatedCholesky::append(Index j, const double* column, double square) {
  const Index n = size();
  reserve(n + 1);
  for (Index i = 0; i < n; ++i) upper_[i][n] = column[i];
  upper_[n][n] = std::sqrt(square);
  members_.push_back(j);
  held_[j] = true;
}

// Takes the candidates up to the first that is not clear of those before it.
void UpdatedCholesky::refactor(const std::vector<Index>& candidates, double share) {
  std::vector<Index> all = members_;
  all.insert(all.end(), candidates.begin(), candidates.end());
  Index n = static_cast<Index>(all.size());
  const OwnedMatrix square(n, n), lower(n, n);
  for (Index i = 0; i < n; ++i) {
    for (Index k = 0; k < i; ++k) square[i][k] = gram_[all[i]][all[k]];
    square[i][i] = diagonal(all[i]);
  }
  while (n > size()) {
    const Index bad =
        cholesky(context_, square.block(0, 0, n, n).table(), nullptr, lower.block(0, 0, n, n));
    if (bad < 0) break;
    n = bad;
  }
  if (n <= size()) return;
  for (Index i = size(); i < n && lower[i][i] * lower[i][i] > share * square[i][i]; ++i) {
    members_.push_back(all[i]);
    held_[all[i]] = true;
  }
  for (Index top = 0; top < size(); top += kBlock) {
    for (Index k = top; k < size(); ++k) {
      for (Index i = top; i < lesser(top + kBlock, k + 1); ++i) upper_[i][k] = lower[k][i];
    }
  }
}

std::vector<Index> UpdatedCholesky::append_clear(std::vector<Index> candidates, double share) {
  const Kernels& kernels = context_.kernels;
  const Index count = static_cast<Index>(candidates.size()), before = size();
  reserve(before + count);
  if (count > kLeastToRefactor + before / 4) refactor(candidates, share);
  std::vector<Index> others;
  for (Index first = size() - before; first < count; first += kBlock) {
    const Index width = lesser(kBlock, count - first), n = size();
    const Index* next = &candidates[first];
    context_.team.run(1, 0, [&](Index, int) {
      for (Index c = 0; c < width; ++c) {
        for (Index i = 0; i < n; ++i) block_[c][i] = gram_[next[c]][members_[i]];
      }
      for (Index i = 0; i < n; ++i) {
        for (Index c = 0; c < width; ++c) {
          if (block_[c][i] == 0) continue;
          block_[c][i] /= upper_[i][i];
          kernels.axpy(-block_[c][i], upper_[i] + i + 1, block_[c] + i + 1, n - i - 1);
        }
      }
    });
    for (Index c = 0; c < width; ++c) {
      const Index j = next[c], last = size();
      const double square = diagonal(j) - kernels.dot(block_[c], block_[c], last);
      if (!(square > share * diagonal(j))) {
        others.push_back(j);
        continue;
      }
      append(j, block_[c], square);
      for (Index later = c + 1; later < width; ++later) {
        const double known = kernels.dot(block_[c], block_[later], last);
        block_[later][last] = (gram_[next[later]][j] - known) / upper_[last][last];
      }
    }
  }
  return others;
}

// Each row closes its gaps and moves up. One that stays then takes in those that left above it, by
// the reflection that clears their first column.
void UpdatedCholesky::remove_block(const Index* places, Index count) {
  const Kernels& kernels = context_.kernels;
  const Index n = size();
  double* mixed = block_[kBlock];
  for (Index i = 0, gone = 0; i < n; ++i) {
    const bool leaves = gone < count && places[gone] == i;
    const Index at = i - gone, width = n - count - at;
    double* row = leaves ? block_[gone++] : upper_[at];
    const Index start = i < places[0] ? places[0] : i + leaves;
    for (Index next = gone, from = start; next <= count; ++next) {
      const Index stop = next < count ? places[next] : n;
      if (from < stop) std::copy(upper_[i] + from, upper_[i] + stop, row + from - next);
      from = stop + 1;
    }
    if (leaves || gone == 0) continue;
    row += at;
    double squares = row[0] * row[0], shares[kBlock];
    for (Index c = 0; c < gone; ++c) squares += block_[c][at] * block_[c][at];
    const double lead = row[0] + std::copysign(std::sqrt(squares), row[0]);
    const double gain = std::abs(lead) / std::sqrt(squares);
    std::copy_n(row, width, mixed);
    for (Index c = 0; c < gone; ++c) {
      kernels.axpy(shares[c] = block_[c][at] / lead, block_[c] + at, mixed, width);
    }
    kernels.axpy(-gain, mixed, row, width);
    for (Index c = 0; c < gone; ++c) kernels.axpy(-gain * shares[c], mixed, block_[c] + at, width);
  }
  for (Index c = count - 1; c >= 0; --c) {
    held_[members_[places[c]]] = false;
    members_.erase(members_.begin() + places[c]);
  }
}

void UpdatedCholesky::remove(const std::vector<Index>& places) {
  for (Index end = static_cast<Index>(places.size()); end > 0; end -= kBlock) {
    const Index count = lesser(kBlock, end);
    context_.team.run(1, 0, [&](Index, int) { remove_block(&places[end - count], count); });
  }
}

void UpdatedCholesky::truncate(Index count) {
  for (; size() > count; members_.pop_back()) held_[members_.back()] = false;
}

}  // namespace gramfit
