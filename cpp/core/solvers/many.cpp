#include "core/solvers/many.hpp"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "core/dense/residual.hpp"

namespace gramfit {
namespace {

constexpr Index kMostLanes = 8;
// Rows of each lane that are gathered at once. Those of narrow data stay in L1.
constexpr Index kSlots = 32;
constexpr Index kTaskNumbers = 1 << 19;
// The numbers that predict_many gathers at once. They stay in L1.
constexpr Index kStripNumbers = 2048;
constexpr Index kSortRows = 1 << 17;
// The rows of a batch must fit in L2, with this many cache lines each.
constexpr std::size_t kMostFetched = 8;

// The places [run.start, run.stop) of one lane. Slot s is the place base + s.
struct LaneRun {
  Index base;
  Run run;
  Index origin;  // the place whose weights the lane's states are in
};

double growth_at(Growth growth, Index place, Index origin) {
  const auto apart = static_cast<std::uint64_t>(growth.doublings[place]) -
                     static_cast<std::uint64_t>(growth.doublings[origin]);
  const Index exponent = std::clamp<Index>(static_cast<Index>(apart), -1022, 1023);
  const auto bits = static_cast<std::uint64_t>(exponent + 1023) << 52;
  double power;
  std::memcpy(&power, &bits, sizeof power);
  return power * growth.fraction[place];
}

// One thread's scratch space, for as many fits at once as a vector has lanes.
class Batch {
 public:
  Batch(const Kernels& kernels, LaneShape shape, Index parts, Index states, Index results)
      : loops(kernels.lanes[parts - 1]),
        kernels_(kernels),
        shape_(shape),
        lanes_(kernels.width),
        size_(state_size(shape) * parts * lanes_),
        step_((shape.cols + 2) * lanes_),
        states_(states * size_),
        scratch_(3 * size_ + 2 * shape.cols * parts * lanes_),
        results_(results * lanes_),
        slots_(kSlots * step_) {}

  double* state(Index i) const { return states_.data() + i * size_; }
  void clear(Index i) const { std::fill_n(state(i), size_, 0); }
  void add(Index from, Index slot, Index to) const {
    const double* row = slots_.data() + slot * step_;
    loops.add_row(shape_, state(from), row, state(to), scratch_.data());
  }
  void merge(Index a, Index b, Index to) const {
    loops.merge(shape_, state(a), state(b), state(to), scratch_.data());
  }
  // Divides the weights of each lane by the growth at a slot.
  void shrink(Index from, Index slot, Index to) const {
    loops.shrink(shape_, state(from), slots_.data() + (slot + 1) * step_ - lanes_, state(to));
  }
  void copy_lane(Index from, Index lane, Index to) const {
    const double* const source = state(from);
    double* const target = state(to);
    for (Index j = lane; j < size_; j += lanes_) target[j] = source[j];
  }
  const double* solve(const SolveRule& rule, Index i, Index slot = 0) const {
    double* const results = results_.data() + slot * rule.width * lanes_;
    loops.solve(rule, state(i), scratch_.data(), results);
    return results;
  }

  // Between the lanes of vectors, and rows of a matrix. Lanes past its end are empty states.
  void load(Matrix from, Index first, Index i) const {
    clear(i);
    for (Index lane = 0; lane < lesser(lanes_, from.rows - first); ++lane) {
      for (Index j = 0; j < from.cols; ++j) state(i)[j * lanes_ + lane] = from[first + lane][j];
    }
  }
  void store(const double* vectors, Index lane, Matrix to, Index row) const {
    for (Index j = 0; j < to.cols; ++j) to[row][j] = vectors[j * lanes_ + lane];
  }
  void store_all(const double* vectors, Matrix to, Index first) const {
    for (Index lane = 0; lane < lesser(lanes_, to.rows - first); ++lane) {
      store(vectors, lane, to, first + lane);
    }
  }

  // Gathers the kSlots slots from `first`. One that has no row gets the weight 0.
  void gather(const OrderedRows& ordered, const LaneRun* runs, Index first) {
    const Rows& rows = ordered.rows;
    const Index step = step_, lanes = lanes_;
    Run filled[kMostLanes];
    Index firsts[kMostLanes];
    bool consecutive = true;
    for (Index lane = 0; lane < lanes; ++lane) {
      const Index base = runs[lane].base + first;
      const Index low = std::max(runs[lane].run.start - base, Index{0});
      const Index high = lesser(runs[lane].run.stop - base, kSlots);
      Index* const lane_rows = row_of[lane];
      for (Index s = low; !ordered.order && s < high; ++s) lane_rows[s] = base + s;
      for (Index s = low; ordered.order && s < high; ++s) {
        const Index row = lane_rows[s] = ordered.order[base + s];
        if (row < 0 || row >= rows.count()) throw std::invalid_argument("order is not of rows");
        consecutive &= row - lane_rows[low] == s - low;
      }
      consecutive &= high - low == kSlots;
      filled[lane] = {low, high};
      firsts[lane] = lane_rows[0];
    }
    double* to = slots_.data();
    double *const weights = to + shape_.cols * lanes, *const growths = weights + lanes;
    for (Index s = 0; s < kSlots; ++s)
      std::fill_n(weights + s * step, (ordered.growth.fraction ? 2 : 1) * lanes, 1);
    for (const Table* table : {&rows.x, &rows.y, &rows.weights}) {
      for (Index j = 0; consecutive && j < table->cols; ++j) {
        loops.gather_runs(column_of(*table, j), firsts, kSlots, to + j * lanes, step);
      }
      for (Index lane = 0; !consecutive && lane < lanes; ++lane) {
        const auto [low, high] = filled[lane];
        if (low >= high) continue;
        kernels_.gather(*table, row_of[lane] + low, high - low, to + low * step + lane, step,
                        lanes);
      }
      to += table->cols * lanes;
    }
    for (Index lane = 0; lane < lanes; ++lane) {
      const auto [low, high] = filled[lane];
      for (Index s = 0; s < lesser(low, kSlots); ++s) weights[s * step + lane] = 0;
      for (Index s = std::max(low, high); s < kSlots; ++s) weights[s * step + lane] = 0;
      const Index base = runs[lane].base + first, origin = runs[lane].origin;
      for (Index s = low; ordered.growth.fraction && s < high; ++s) {
        const double growth = growth_at(ordered.growth, base + s, origin);
        growths[s * step + lane] = growth;
        weights[s * step + lane] *= growth;
      }
    }
  }

  const LaneKernels& loops;
  Index row_of[kMostLanes][kSlots] = {};

 private:
  const Kernels& kernels_;
  LaneShape shape_;
  Index lanes_;
  Index size_;
  Index step_;  // between slots, each of which has the columns, the weights and their growth
  Buffer states_, scratch_, results_, slots_;
};

// Fetches rows into L2 before they are gathered. Those of a group may lie anywhere.
class RowFetcher {
 public:
  explicit RowFetcher(const OrderedRows& ordered) : ordered_(ordered) {
    for (const Table* table : {&ordered.rows.x, &ordered.rows.y, &ordered.rows.weights}) {
      for (Index j = 0; j < table->cols && columns_.size() < kMostFetched; ++j) {
        const bool shares_line = is_row_major(*table) && j % 8 != 0 && j + 1 < table->cols;
        if (!shares_line) columns_.push_back(column_of(*table, j));
      }
    }
  }

  void fetch(Index place, Index count) const {
    for (const Index end = lesser(place + count, ordered_.places); place < end; ++place) {
      // The row is not checked yet, so this is no pointer sum.
      const auto row = static_cast<std::uintptr_t>(ordered_.order ? ordered_.order[place] : place);
      for (const Column& column : columns_) {
        const auto address = reinterpret_cast<std::uintptr_t>(column.data) +
                             row * static_cast<std::uintptr_t>(column.stride);
        __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
        asm volatile("");  // GCC deletes a loop that only prefetches
      }
    }
  }

 private:
  const OrderedRows& ordered_;
  std::vector<Column> columns_;
};

LaneShape shape_of(const Rows& rows) { return {rows.x.cols, rows.cols()}; }

Index slots_of(const LaneRun* runs) {
  Index most = 0;
  for (Index lane = 0; lane < kMostLanes; ++lane) {
    const auto [base, run, origin] = runs[lane];
    if (run.start < run.stop) most = std::max(most, run.stop - base);
  }
  return most;
}

struct BatchPlan {
  LaneShape shape;
  Index parts;
  Index states;
  Index results;
  Index count;  // of fits, runs or tiles
  Index steps;  // merges for all of them, a solution counting as one for each column
};

// Calls visit(batch, first) for each vector's worth of the count.
template <class Visit>
void each_batch(Context context, BatchPlan plan, Visit visit) {
  if (plan.count == 0) return;
  const Index lanes = context.kernels.width, batches = ceil_div(plan.count, lanes);
  const double numbers = static_cast<double>(plan.steps + plan.count) *
                         static_cast<double>(state_size(plan.shape) * plan.parts * plan.parts);
  const double share = std::min(1.0, kTaskNumbers / numbers);
  const Index each = 1 + static_cast<Index>(share * static_cast<double>(batches));
  PerWorker<Batch> scratch(context.team);
  context.team.run(ceil_div(batches, each), numbers / 2, [&](Index task, int worker) {
    Batch& batch =
        scratch.get(worker, context.kernels, plan.shape, plan.parts, plan.states, plan.results);
    for (Index i = task * each; i < lesser((task + 1) * each, batches); ++i)
      visit(batch, i * lanes);
  });
}

}  // namespace

Index state_size(LaneShape shape) { return 2 + 2 * shape.cols + lane_row_start(shape, shape.cols); }

Index result_width(LaneShape shape, bool intercept, int level) {
  const Index k = shape.cols - shape.features, params = k * (shape.features + intercept);
  const Index details = k + 2 + 3 * shape.cols + lane_row_start(shape, shape.features);
  return 3 + 2 * k + params + (level > 0) * params + (level > 1) * details;
}

void sort_codes(Context context, const Index* codes, Index rows, Index count, Index* order,
                Index* starts) {
  // Each chunk has its own counts, so there are few if the codes are many.
  const Index chunks = std::max(Index{1}, rows / std::max(kSortRows, 4 * count));
  const Index length = ceil_div(rows, chunks);
  std::vector<Index> next(chunks * count);
  const auto each_row = [&](auto visit) {
    context.team.run(chunks, 4 * static_cast<double>(rows), [&](Index chunk, int) {
      Index* const chunk_next = next.data() + chunk * count;
      for (Index i = chunk * length, end = lesser(i + length, rows); i < end; ++i) {
        const Index code = codes[i];
        if (code >= count) throw std::invalid_argument("codes has an entry out of range");
        if (code >= 0) visit(chunk_next[code], i);
      }
    });
  };
  each_row([](Index& tally, Index) { ++tally; });
  Index total = 0;
  for (Index code = 0; code < count; ++code) {
    starts[code] = total;
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      total += std::exchange(next[chunk * count + code], total);
    }
  }
  starts[count] = total;
  // Another thread may have changed the codes since they were counted.
  each_row([&](Index& place, Index row) { order[lesser(place++, rows - 1)] = row; });
}

std::vector<Index> time_windows(const Index* times, const std::vector<Run>& groups, Index span,
                                Index longest, Index* first) {
  const auto is_past = [&](Index early, Index late) {
    const auto age =
        static_cast<std::uint64_t>(times[late]) - static_cast<std::uint64_t>(times[early]);
    return age >= static_cast<std::uint64_t>(span);
  };
  std::vector<Index> tiles;
  for (const Run& group : groups) {
    for (Index i = group.start, start = i, tile = -1; i < group.stop; ++i) {
      while (start < i && is_past(start, i)) ++start;
      first[i] = start;
      if (start > tile || i - tile >= longest || start - first[tile] > longest) {
        tiles.push_back(tile = i);
      }
    }
  }
  return tiles;
}

void run_moments(Context context, const OrderedRows& rows, const std::vector<Run>& runs,
                 Index parts, Matrix out) {
  BatchPlan plan{shape_of(rows.rows), parts, 1, 0, out.rows, 0};
  for (const Run& run : runs) plan.steps += run.stop - run.start;
  const Index lanes = context.kernels.width;
  const RowFetcher fetcher(rows);
  each_batch(context, plan, [&](Batch& batch, Index first) {
    const Index next = first + lanes < out.rows ? runs[first + lanes].start : rows.places;
    LaneRun lane_runs[kMostLanes] = {};
    for (Index lane = 0; lane < lesser(lanes, out.rows - first); ++lane) {
      const Run run = runs[first + lane];
      lane_runs[lane] = {run.start, run, run.start};
    }
    batch.clear(0);
    for (Index slot = 0, end = slots_of(lane_runs); slot < end; ++slot) {
      if (slot % kSlots == 0) batch.gather(rows, lane_runs, slot);
      if (rows.order) fetcher.fetch(next + slot * lanes, lanes);
      batch.add(0, slot % kSlots, 0);
    }
    batch.store_all(batch.state(0), out, first);
  });
}

void merge_moments(Context context, LaneShape shape, Index parts, Matrix a, Matrix b, Matrix out) {
  each_batch(context, {shape, parts, 2, 0, out.rows, 3 * out.rows}, [&](Batch& batch, Index first) {
    batch.load(a, first, 0);
    batch.load(b, first, 1);
    batch.merge(0, 1, 0);
    batch.store_all(batch.state(0), out, first);
  });
}

void solve_moments(Context context, const SolveRule& rule, Index parts, Matrix states, Matrix out) {
  const BatchPlan plan{rule.shape, parts, 1, out.cols, out.rows, out.rows * rule.shape.cols};
  each_batch(context, plan, [&](Batch& batch, Index first) {
    batch.load(states, first, 0);
    batch.store_all(batch.solve(rule, 0), out, first);
  });
}

void solve_windows(Context context, const OrderedRows& rows, const std::vector<Tile>& tiles,
                   WindowStarts starts, const SolveRule& rule, Index parts, Matrix middles,
                   Matrix out, Matrix worst) {
  // The state of each suffix of the rows behind a tile is kept, from kSuffixes on.
  enum { kPrefix, kWindow, kPicked, kSuffixes };
  const auto count = static_cast<Index>(tiles.size());
  // Windows of a fixed length move in step, so that each slot's suffixes are one state.
  const auto behind = [&](const Tile& tile) {
    const Index base = starts.first ? tile.back.start : tile.ends.start - starts.length + 1;
    return LaneRun{base, tile.back, tile.ends.start};
  };
  BatchPlan plan{rule.shape, parts, kSuffixes + 1, kSlots * out.cols, count, 0};
  for (const Tile& tile : tiles) {
    plan.steps += (tile.ends.stop - tile.ends.start) * (3 + rule.shape.features);
    if (tile.back.start == tile.back.stop) continue;
    plan.states = std::max(plan.states, kSuffixes + 1 + tile.back.stop - behind(tile).base);
  }
  const Index width = context.kernels.width;
  const RowFetcher fetcher(rows);
  each_batch(context, plan, [&](Batch& batch, Index first) {
    const Index lanes = lesser(width, count - first);
    const Index later = lesser(width, count - first - lanes);  // the tiles of the next batch
    LaneRun ends[kMostLanes] = {}, back[kMostLanes] = {};
    double error[kMostLanes] = {}, rank[kMostLanes];
    std::fill_n(rank, kMostLanes, rule.shape.features);
    for (Index lane = 0; lane < lanes; ++lane) {
      const Tile& tile = tiles[first + lane];
      ends[lane] = {tile.ends.start, tile.ends, tile.ends.start};
      back[lane] = behind(tile);
    }
    const Index suffixes = slots_of(back);
    batch.clear(kSuffixes + suffixes);
    for (Index slot = suffixes - 1; slot >= 0; --slot) {
      const Index in_batch = slot % kSlots;
      if (slot == suffixes - 1 || in_batch == kSlots - 1) batch.gather(rows, back, slot - in_batch);
      batch.add(kSuffixes + slot + 1, in_batch, kSuffixes + slot);
    }
    batch.load(middles, first, kPrefix);
    batch.clear(kPicked);
    for (Index slot = 0, end = slots_of(ends); slot < end; ++slot) {
      const Index in_batch = slot % kSlots;
      if (in_batch == 0) batch.gather(rows, ends, slot);
      // Rows that are in order share cache lines, so each slot fetches for one tile.
      if (const Index lane = slot % width; !rows.order && lane < later) {
        fetcher.fetch(tiles[first + width + lane].ends.start + slot, 1);
      }
      for (Index lane = 0; rows.order && lane < later; ++lane) {
        const Tile& next = tiles[first + width + lane];
        fetcher.fetch(next.ends.start + slot, 1);
        if (slot < next.back.stop - next.back.start) fetcher.fetch(next.back.start + slot, 1);
      }
      batch.add(kPrefix, in_batch, kPrefix);
      Index window = kPrefix;
      if (starts.first) {
        for (Index lane = 0; lane < lanes; ++lane) {
          const Index place = ends[lane].base + slot;
          if (place >= ends[lane].run.stop) continue;
          const Index gone = std::max(starts.first[place], back[lane].base) - back[lane].base;
          batch.copy_lane(kSuffixes + lesser(gone, suffixes), lane, kPicked);
        }
        batch.merge(kPrefix, kPicked, window = kWindow);
      } else if (slot < suffixes) {
        batch.merge(kPrefix, kSuffixes + slot, window = kWindow);
      }
      if (rows.growth.fraction) {
        batch.shrink(window, in_batch, kWindow);
        window = kWindow;
      }
      for (Index lane = 0; lane < lanes; ++lane) {
        __builtin_prefetch(out[batch.row_of[lane][in_batch]] + out.cols - 1, 1);
      }
      const double* results = batch.solve(rule, window, in_batch);
      if (in_batch < kSlots - 1 && slot < end - 1) continue;
      // Results wait until the gathered rows are used up, so that their places are in cache.
      results -= in_batch * out.cols * width;
      for (Index lane = 0; lane < lanes; ++lane) {
        const Index count =
            lesser(in_batch + 1, ends[lane].run.stop - ends[lane].base - (slot - in_batch));
        double least = rank[lane], most = error[lane];
        for (Index s = 0; s < count; ++s) {
          const double* result = results + s * out.cols * width;
          batch.store(result, lane, out, batch.row_of[lane][s]);
          if (result[lane] >= rule.least_rows) least = std::min(least, result[width + lane]);
          most = std::max(most, result[2 * width + lane]);
        }
        rank[lane] = least;
        error[lane] = most;
      }
    }
    for (Index lane = 0; lane < lanes; ++lane) {
      worst[first + lane][0] = error[lane];
      worst[first + lane][1] = rank[lane];
    }
  });
}

void predict_many(Context context, const Table& x, const Index* codes, Matrix models,
                  Matrix centres, Matrix remainders, bool intercept, Matrix out) {
  const Index d = x.cols, strip = 1 + kStripNumbers / (d + 1), chunk = 32 * strip;
  const Buffer origin(d);
  const auto predict = [&](const double* row, Index code, double* to) {
    if (code >= models.rows) throw std::invalid_argument("codes has an entry out of range");
    if (code < 0) return void(std::fill_n(to, out.cols, std::nan("")));
    const double *model = models[code], *centre = centres.rows ? centres[code] : origin.data();
    for (Index t = 0; t < out.cols; ++t, model += d) {
      const double constant = intercept ? *model++ : 0;
      if (remainders.rows) {
        double hi = constant, lo = remainders[code][t];
        for (Index j = 0; j < d; ++j) add_product(hi, lo, row[j], model[j], 0);
        to[t] = hi + lo;
        continue;
      }
      double sum = 0;
      for (Index j = 0; j < d; ++j) sum += (row[j] - centre[j]) * model[j];
      to[t] = constant + sum;
    }
  };
  const double cost = static_cast<double>(out.rows) * static_cast<double>((d + 1) * (out.cols + 1));
  context.team.run(ceil_div(out.rows, chunk), cost, [&](Index task, int) {
    std::vector<Index> index(strip);
    const Buffer values(strip * d);
    const Index end = lesser((task + 1) * chunk, out.rows);
    for (Index top = task * chunk; top < end; top += strip) {
      const Index count = lesser(strip, end - top);
      for (Index i = 0; i < count; ++i) index[i] = top + i;
      context.kernels.gather(x, index.data(), count, values.data(), d, 1);
      for (Index i = 0; i < count; ++i) predict(&values[i * d], codes[top + i], out[top + i]);
    }
  });
}

}  // namespace gramfit
