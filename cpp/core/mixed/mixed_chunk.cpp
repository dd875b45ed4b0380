#include "core/mixed/mixed_chunk.hpp"

#include <cmath>
#include <stdexcept>
#include <utility>

#include "core/base/reduce.hpp"

namespace gramfit {
namespace {

// A chunk stays in L2, unless it must be longer to repay what it spends on each column: sums to
// merge, and in CSC a search for its first row.
constexpr Index kChunkNumbers = 48 << 10;
constexpr Index kNumbersPerColumn = 4;
constexpr Index kNumbersPerSearch = 32;
// As for dense data, a short strip keeps the rounding in its sums small.
constexpr Index kStripBytes = 128 << 10;
constexpr Index kLeastStrip = 64;
constexpr Index kMostStrip = 256;
constexpr Index kEntriesAhead = 1024;

double number_at(Column column, Index i) {
  if (column.dtype == Dtype::f32) return read_as<float>(column, i);
  if (column.dtype == Dtype::boolean) return read_as<std::uint8_t>(column, i) != 0;
  return with_integer(column.dtype, [&](auto type) {
    return static_cast<double>(read_as<decltype(type)>(column, i));
  });
}

// Calls visit(Integer{}, value), where value(i) reads an entry.
template <class Visit>
void with_types(const Compressed& sparse, Visit visit) {
  const auto with_index = [&](auto value) {
    sparse.wide ? visit(std::int64_t{}, value) : visit(std::int32_t{}, value);
  };
  const Column values = sparse.values;
  if (values.dtype != Dtype::f64) return with_index([=](Index i) { return number_at(values, i); });
  with_index([=](Index i) { return read_as<double>(values, i); });
}

// Calls visit(row - first, column, position) for the entries of some rows of CSC.
template <class Integer, class Visit>
void each_in_columns(const Part& part, Index first, Index count, Visit visit) {
  const auto* indices = static_cast<const Integer*>(part.sparse.indices);
  const Index top = part.sparse.first + first;
  for (Index j = 0; j < part.cols; ++j) {
    const auto [begin, end] = range_of(part.sparse, j);
    Index at = std::lower_bound(indices + begin, indices + end, top) - indices;
    for (Index row; at < end && within(row = past(indices[at], top), count); ++at) {
      visit(row, j, at);
    }
  }
}

// Calls visit(row - first, column), where the column is -1 for none and -2 for a missing value.
template <class Visit>
void each_code(const Part& part, Index first, Index count, Visit visit) {
  const Column codes = column_of(part.table, 0);
  const Index* places = part.places.data();
  const auto known = static_cast<Index>(part.places.size());
  with_integer(codes.dtype, [&](auto type) {
    for (Index i = 0; i < count; ++i) {
      const auto code = static_cast<Index>(read_as<decltype(type)>(codes, first + i));
      if (code >= known) malformed();
      visit(i, code < 0 ? -2 : places[code]);
    }
  });
}

// Adds each row's weight to the columns where it stores an entry.
void add_fill(const Part& part, Index first, Index count, const double* weights, double* fill) {
  if (part.kind == Part::Kind::dense) return;
  if (part.kind == Part::Kind::indicators) {
    return each_code(part, first, count, [&](Index i, Index j) {
      if (j >= 0) fill[j] += weights[i];
    });
  }
  const Compressed sparse = part.sparse;
  const Index cols = part.cols;
  const auto add = [&](auto type) {
    using Integer = decltype(type);
    if (part.kind == Part::Kind::csc) {
      return each_in_columns<Integer>(part, first, count,
                                      [&](Index i, Index j, Index) { fill[j] += weights[i]; });
    }
    const auto* indices = static_cast<const Integer*>(sparse.indices);
    for (Index i = 0; i < count; ++i) {
      const double weight = weights[i];
      Index stop = i + 1;  // Rows of equal weight are one run of indices.
      while (stop < count && weights[stop] == weight) ++stop;
      auto [at, end] = range_of(sparse, first + i, stop - i);
      const auto take = [&](auto... found) {
        ((within(found, cols) ? fill[found] += weight : 0), ...);
      };
      const auto column = [&](Index k) { return past(indices[k], sparse.first); };
      for (; at + 4 <= end; at += 4) {
        __builtin_prefetch(indices + lesser(at + kEntriesAhead, end));
        take(column(at), column(at + 1), column(at + 2), column(at + 3));
      }
      for (; at < end; ++at) take(column(at));
      i = stop - 1;
    }
  };
  sparse.wide ? add(std::int64_t{}) : add(std::int32_t{});
}

// In the first `count` chunks, the weight that each column fills, then the whole weight.
Buffer fill_of(Context context, const MixedPlan& plan, Index count) {
  const Index d = plan.rows.features;
  PerWorker<MixedChunk> chunks(context.team);
  const auto add = [&](Index index, int worker, double* fill) {
    MixedChunk& chunk = chunks.get(worker, context.kernels, plan);
    chunk.weigh(index * plan.chunk, plan.chunk, MixedChunk::Factor::presence);
    double total = 0;
    for (Index i = 0; i < chunk.count; ++i) total += chunk.weights[i] = std::abs(chunk.weights[i]);
    fill[d] = total;
    for (const Part& part : plan.rows.parts) {
      add_fill(part, chunk.first, chunk.count, chunk.weights.data(), fill);
      fill += part.cols;
    }
  };
  return reduce_sum(context, count, cost_of(2 * count * plan.chunk * plan.row_size), d + 1, add);
}

Index row_size_of(const Part& part, Index rows) {
  if (part.kind == Part::Kind::dense) return part.cols;
  if (part.kind == Part::Kind::indicators) return 1;
  const bool by_row = part.kind == Part::Kind::csr;
  const auto [begin, end] = range_of(part.sparse, 0, by_row ? rows : part.cols);
  return ceil_div(end - begin, std::max<Index>(by_row ? rows : part.sparse.extent, 1));
}

// Returns the new end.
Entry* sort_and_merge(Entry* begin, Entry* end) {
  std::sort(begin, end, [](const Entry& a, const Entry& b) { return a.column < b.column; });
  Entry* last = begin;
  for (const Entry* entry = begin + 1; entry < end; ++entry) {
    if (entry->column == last->column) {
      last->value += entry->value;
    } else {
      *++last = *entry;
    }
  }
  return last + 1;
}

}  // namespace

MixedPlan::MixedPlan(Context context, const MixedRows& table, const double* origin,
                     bool slow_on_entries)
    : rows(table), slots(table.features, -1), rest(table.features) {
  Index offset = 0, numbers = 0;
  row_size += rows.y.cols;
  for (const Part& part : rows.parts) {
    row_size += row_size_of(part, rows.count);
    if (part.kind == Part::Kind::csr || part.kind == Part::Kind::csc) coded.reset();
    if (part.kind == Part::Kind::indicators && coded) coded->emplace_back(offset, part.cols);
    ones &= !part.values.cols;
    if (part.kind == Part::Kind::csc) numbers += kNumbersPerSearch * part.cols;
    for (Index j = 0; part.kind == Part::Kind::dense && j < part.cols; ++j) {
      dense.push_back(offset + j);
    }
    offset += part.cols;
  }
  numbers += kNumbersPerColumn * (rows.features - dense_cols()) * (1 + 2 * dense_cols());
  numbers = std::max(numbers, kChunkNumbers);
  // The products of the dense columns are merged too.
  numbers = std::max(numbers, lesser(row_size, 1 << 10) * lesser(row_size, 1 << 10) * 4);
  strip = Walk(rows.count, row_size, kStripBytes, kLeastStrip, kMostStrip).strip;
  chunk = round_up(std::max<Index>(lesser(numbers / row_size, rows.count), 1), strip);
  if (origin) std::copy_n(origin, rows.features, rest.begin());
  std::vector<bool> sparse(rows.features, true), chosen(rows.features);
  for (const Index j : dense) sparse[j] = false;
  Index shifted = 0, counted = lesser(slow_on_entries, chunks());
  for (Index j = 0; j < rows.features; ++j) shifted += sparse[j] && rest[j] != 0;
  if (rows.full) {
    for (const Index j : *rows.full) chosen[j] = true;
  } else if (shifted <= row_size) {
    // Most medians are zero, and shifting the few others costs less than counting.
    for (Index j = 0; j < rows.features; ++j) chosen[j] = rest[j] != 0;
  } else {
    counted = chunks();
  }
  if (counted) {
    const Buffer fill = fill_of(context, *this, counted);
    for (Index j = 0; j < rows.features; ++j) {
      if (fill[j] > fill[rows.features] / 2) chosen[j] = true;
    }
  }
  for (Index j = 0; j < rows.features; ++j) {
    if (!(sparse[j] && chosen[j])) continue;
    slots[j] = static_cast<std::int32_t>(full++);
    dense.push_back(j);
  }
  for (const Index j : dense) shift.push_back(std::exchange(rest[j], 0.0));
  for (Index j = 0; j < rows.y.cols; ++j) shift.push_back(origin ? origin[rows.features + j] : 0);
}

MixedChunk::MixedChunk(const Kernels& kernels, const MixedPlan& plan)
    : weights(plan.chunk),
      factors(plan.chunk),
      kernels_(kernels),
      plan_(plan),
      values_(plan.chunk),
      full_(plan.chunk * plan.full),
      strip_(plan.strip_cols(), plan.strip) {}

WeightTotals MixedChunk::weigh(Index top, Index most, Factor factor) {
  first = top;
  count = lesser(most, plan_.rows.count - top);
  const Index padded = round_up(count, kernels_.strip_step);
  if (!plan_.rows.weights.cols) {
    std::fill(std::fill_n(weights.data(), count, 1.0), &weights[padded], 0.0);
    std::copy_n(weights.data(), padded, factors.data());
    return {static_cast<double>(count), 0, static_cast<double>(count)};
  }
  WeightTotals totals{};
  for (Index row = 0; row < count; row += plan_.strip) {
    const Index length = lesser(plan_.strip, padded - row);
    kernels_.pack_strip(plan_.rows.weights, first + row, lesser(length, count - row), nullptr,
                        nullptr, {&weights[row], 0, length, 1});
    for (Index i = row; i < row + length; ++i) {
      factors[i] = factor == Factor::root ? weights[i] : weights[i] != 0;
    }
    if (factor == Factor::root) kernels_.take_roots(&factors[row], length, &totals);
  }
  return totals;
}

void MixedChunk::make_room() {
  starts_.assign(count + 1, 0);
  Index each = 0;
  for (const Part& part : plan_.rows.parts) {
    each += part.kind == Part::Kind::indicators;
    for (Index i = 0; part.kind == Part::Kind::csr && i < count; ++i) {
      const auto [begin, end] = range_of(part.sparse, first + i);
      starts_[i + 1] += end - begin;
    }
    if (part.kind != Part::Kind::csc) continue;
    const auto tally = [&](Index i, Index, Index) { ++starts_[i + 1]; };
    part.sparse.wide ? each_in_columns<std::int64_t>(part, first, count, tally)
                     : each_in_columns<std::int32_t>(part, first, count, tally);
  }
  for (Index i = 0; i < count; ++i) starts_[i + 1] += starts_[i] + each;
  if (starts_[count] > UINT32_MAX) throw std::length_error("x has too many entries in a few rows");
  if (static_cast<Index>(entries.size()) < starts_[count]) entries.resize(starts_[count]);
  ends_.assign(starts_.begin(), starts_.end() - 1);
  std::fill_n(full_.data(), count * plan_.full, 0.0);
}

inline void MixedChunk::put(Index row, Index column, double value) {
  if (const Index slot = plan_.slots[column]; slot >= 0) {
    full_[row * plan_.full + slot] += value;
  } else if (factors[row] != 0) {
    if (ends_[row] == starts_[row + 1]) malformed();
    entries[ends_[row]++] = {value * factors[row], static_cast<std::int32_t>(column)};
  }
}

// Calls take(row, column, value) for each row, with a negative column if it has no entry.
template <class Take>
void MixedChunk::read_indicators(const Part& part, Index offset, Take take) {
  const bool valued = part.values.cols > 0;
  const double* values = values_.data();
  for (Index row = 0; valued && row < count; row += plan_.strip) {
    kernels_.pack_strip(part.values, first + row, lesser(plan_.strip, count - row), nullptr,
                        nullptr, {&values_[row], 0, plan_.strip, 1});
  }
  each_code(part, first, count, [&](Index i, Index j) {
    const double value = j < -1 ? NAN : valued ? values[i] : 1;
    if (!std::isfinite(value) && j < 0 && part.cols) j = 0;
    take(i, (offset + j) | (j >> 63), value);
  });
}

// Returns false if a code is missing.
bool MixedChunk::read_ones(Levels& levels) const {
  auto place = plan_.coded->begin();
  std::int32_t* columns = levels.columns.data();
  bool missing = false;
  for (const Part& part : plan_.rows.parts) {
    if (part.kind != Part::Kind::indicators) continue;
    each_code(part, first, count, [&, offset = place++->first](Index i, Index j) {
      missing |= j < -1;
      columns[i] = static_cast<std::int32_t>((offset + j) | (j >> 63));
    });
    columns += count;
  }
  return !missing;
}

void MixedChunk::read(Levels& levels) {
  const std::size_t size = plan_.coded->size() * count;
  levels.count = count;
  levels.columns.resize(size);
  levels.ones = plan_.ones && !plan_.rows.weights.cols && !plan_.full && read_ones(levels);
  if (levels.ones) return;
  levels.values.resize(size);
  std::fill_n(full_.data(), count * plan_.full, 0.0);
  Index offset = 0, done = 0;
  for (const Part& part : plan_.rows.parts) {
    if (part.kind == Part::Kind::indicators) {
      std::int32_t* columns = &levels.columns[done];
      double *values = &levels.values[done], *factor = factors.data();
      read_indicators(part, offset, [=](Index i, Index j, double value) {
        columns[i] = static_cast<std::int32_t>(j);
        values[i] = value * factor[i];
      });
      for (Index i = 0; plan_.rows.weights.cols && i < count; ++i) {
        if (factor[i] == 0) columns[i] = -1;
      }
      for (Index i = 0; plan_.full && i < count; ++i) {
        if (columns[i] < 0 || plan_.slots[columns[i]] < 0) continue;
        const double value = part.values.cols ? values_[i] : 1;
        full_[i * plan_.full + plan_.slots[std::exchange(columns[i], -1)]] =
            std::isnan(values[i]) ? NAN : value;
      }
      done += count;
    }
    offset += part.cols;
  }
}

template <class Integer, class Read>
void MixedChunk::read_rows(const Part& part, Index offset, Order order, Read value) {
  const Compressed sparse = part.sparse;
  const auto* indices = static_cast<const Integer*>(sparse.indices);
  const std::int32_t* slots = plan_.full ? plan_.slots.data() + offset : nullptr;
  const Index cols = part.cols;
  const bool alone = cols + plan_.dense_cols() - plan_.full == plan_.rows.features;
  for (Index i = 0; i < count; ++i) {
    // The room that was made for the full columns would only spread the rows over more cache.
    if (alone && i) starts_[i] = ends_[i] = ends_[i - 1];
    const double factor = factors[i];
    if (factor == 0) continue;
    auto [at, end] = range_of(sparse, first + i);
    if (end - at > starts_[i + 1] - ends_[i]) malformed();
    fetch_after<Integer>(sparse, at, end);
    Entry *const start = entries.data() + ends_[i], *next = start;
    bool untidy = false;
    for (Index last = -1; at < end; ++at) {
      const Index j = past(indices[at], sparse.first);
      if (!within(j, cols)) continue;
      if (slots && slots[j] >= 0) {
        full_[i * plan_.full + slots[j]] += value(at);
        continue;
      }
      *next++ = {value(at) * factor, static_cast<std::int32_t>(offset + j)};
      untidy |= j <= std::exchange(last, j);
    }
    ends_[i] += (untidy && order == Order::sorted ? sort_and_merge(start, next) : next) - start;
  }
}

template <class Integer, class Read>
void MixedChunk::read_columns(const Part& part, Index offset, Read value) {
  Index last_row = -1, last_column = -1;
  each_in_columns<Integer>(part, first, count, [&](Index i, Index j, Index at) {
    if (i > last_row || j != last_column) {
      put(i, offset + j, value(at));
    } else if (i < last_row) {
      malformed();
    } else if (plan_.slots[offset + j] >= 0 || factors[i] == 0) {
      put(i, offset + j, value(at));
    } else {
      entries[ends_[i] - 1].value += value(at) * factors[i];
    }
    last_row = i;
    last_column = j;
  });
}

void MixedChunk::read(Order order) {
  make_room();
  Index offset = 0;
  for (const Part& part : plan_.rows.parts) {
    if (part.kind == Part::Kind::indicators) {
      read_indicators(part, offset, [&](Index i, Index j, double value) {
        if (j >= 0) put(i, j, value);
      });
    } else if (part.kind != Part::Kind::dense) {
      with_types(part.sparse, [&](auto type, auto value) {
        if (part.kind == Part::Kind::csc) return read_columns<decltype(type)>(part, offset, value);
        read_rows<decltype(type)>(part, offset, order, value);
      });
    }
    offset += part.cols;
  }
}

Strip MixedChunk::pack(Index row, Index length, bool shifted) {
  const Strip strip = strip_.strip(round_up(length, kernels_.strip_step));
  Index done = 0;
  const auto add = [&](const Table& table, Index top) {
    kernels_.pack_strip(table, top, length, shifted ? plan_.shift.data() + done : nullptr,
                        &factors[row], columns_of(strip, done, table.cols));
    done += table.cols;
  };
  for (const Part& part : plan_.rows.parts) {
    if (part.kind == Part::Kind::dense) add(part.table, first + row);
  }
  add(table_of(full_.data(), count, plan_.full, plan_.full, 1), row);
  add(plan_.rows.y, first + row);
  std::copy_n(&factors[row], strip.rows, strip_[done]);
  return strip;
}

void each_chunk(Context context, const MixedPlan& plan, double cost,
                const std::function<void(MixedChunk&, int)>& visit) {
  PerWorker<MixedChunk> chunks(context.team);
  context.team.run(plan.chunks(), cost, [&](Index index, int worker) {
    MixedChunk& chunk = chunks.get(worker, context.kernels, plan);
    chunk.weigh(index * plan.chunk, plan.chunk, MixedChunk::Factor::presence);
    visit(chunk, worker);
  });
}

}  // namespace gramfit
