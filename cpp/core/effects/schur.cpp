#include "core/effects/schur.hpp"

#include <random>
#include <utility>

#include "core/base/reduce.hpp"

namespace gramfit {
namespace {

constexpr Index kLeastChunkCells = 1 << 15;
// A chunk clears and merges a table of the other levels.
constexpr Index kLeastCellsPerLevel = 16;
// A star of up to this many edges is replaced by its whole clique, which is exact.
constexpr std::size_t kMostExactEdges = 5;

// Past this many numbers, a table over the levels does not stay in cache.
constexpr Index kCachedNumbers = 1 << 17;

// Calls add(first, end, slot) for runs of stars, and returns the sum of the slots.
template <class Add>
Buffer sum_stars(Context context, const Stars& stars, Index levels, Index width, Add add) {
  const Index cells = stars.starts.back();
  // A second chunk, for a second thread, is worth its table with a quarter of the cells.
  const Index least = kLeastCellsPerLevel * levels;
  const Index step = std::max(kLeastChunkCells, std::clamp(cells / 2, least / 4, least));
  // A power of two, so that the usual teams get equal shares.
  Index chunks = 1;
  while (2 * chunks * step <= cells) chunks *= 2;
  const auto first_star = [&](Index chunk) -> Index {
    if (chunk == chunks) return stars.count();
    const auto begin = stars.starts.begin();
    return std::lower_bound(begin, stars.starts.end(), cells / chunks * chunk) - begin;
  };
  return reduce_sum(
      context, chunks, cost_of(cells * (width + 4)), levels * width,
      [&](Index chunk, int, double* slot) { add(first_star(chunk), first_star(chunk + 1), slot); });
}

// Rows are too short to be worth a call to a kernel.
void add_multiple(double factor, const double* __restrict from, double* __restrict to,
                  Index count) {
  for (Index j = 0; j < count; ++j) to[j] += factor * from[j];
}

struct Edge {
  Index to;
  double weight;
};

// The edges of one vertex, with those that lead to the same level merged.
class Star {
 public:
  explicit Star(Index levels) : places_(levels) {}

  void add(Index to, double weight) {
    if (!(weight > 0)) return;
    std::size_t& place = places_[to];
    if (place < edges.size() && edges[place].to == to) {
      edges[place].weight += weight;
    } else {
      place = edges.size();
      edges.push_back({to, weight});
    }
  }

  void read(const Stars& stars, Index star) {
    edges.clear();
    for (Index cell = stars.starts[star]; cell < stars.starts[star + 1]; ++cell) {
      add(level_of(stars.others[0], cell), stars.weights[cell]);
    }
  }

  std::vector<Edge> edges;

 private:
  std::vector<std::size_t> places_;
};

// Gaussian elimination turns a star into a clique. Here a large clique is replaced by a random tree
// that has the clique as its expectation, so the graph never fills in and never falls apart: the
// sampling of Gao, Kyng and Spielman. Vertices go in order of least degree.
class Elimination {
 public:
  explicit Elimination(Index levels)
      : star_(levels), edges_(levels), degrees_(levels), gone_(levels) {}

  void add_star(const Stars& stars, Index star) {
    star_.read(stars, star);
    join_neighbours();
  }

  void enqueue(Index vertex) {
    const auto degree = static_cast<std::size_t>(degrees_[vertex]);
    if (queues_.size() <= degree) queues_.resize(degree + 1);
    queues_[degree].push_back(vertex);
    least_ = std::min(least_, degree);
  }

  void eliminate_next(LaplacianFactor& factor) {
    const Index vertex = dequeue();
    gone_[vertex] = true;
    star_.edges.clear();
    for (const Edge& edge : std::vector<Edge>(std::move(edges_[vertex]))) {
      if (gone_[edge.to]) continue;
      --degrees_[edge.to];
      star_.add(edge.to, edge.weight);
    }
    const double pivot = join_neighbours();
    for (const Edge& edge : star_.edges) {
      factor.neighbours.push_back(edge.to);
      factor.shares.push_back(edge.weight / pivot);
      enqueue(edge.to);
    }
    factor.order.push_back(vertex);
    factor.inverse_pivots.push_back(pivot > 0 ? 1 / pivot : 0);
    factor.starts.push_back(static_cast<Index>(factor.shares.size()));
  }

 private:
  // A vertex is queued again whenever its degree changes, and stale entries are passed over.
  Index dequeue() {
    for (;;) {
      while (queues_[least_].empty()) ++least_;
      const Index vertex = queues_[least_].back();
      queues_[least_].pop_back();
      if (!gone_[vertex] && degrees_[vertex] == static_cast<Index>(least_)) return vertex;
    }
  }

  void join(Index a, Index b, double weight) {
    if (!(weight > 0)) return;
    edges_[a].push_back({b, weight});
    edges_[b].push_back({a, weight});
    ++degrees_[a];
    ++degrees_[b];
  }

  // Returns the star's weight.
  double join_neighbours() {
    std::vector<Edge>& edges = star_.edges;
    const std::size_t count = edges.size();
    std::sort(edges.begin(), edges.end(), [](const Edge& a, const Edge& b) {
      return a.weight < b.weight || (a.weight == b.weight && a.to < b.to);
    });
    tails_.assign(count + 1, 0);
    for (std::size_t i = count; i-- > 0;) tails_[i] = tails_[i + 1] + edges[i].weight;
    for (std::size_t i = 0; i + 1 < count; ++i) {
      const double share = edges[i].weight / tails_[0];
      if (count <= kMostExactEdges) {
        for (std::size_t j = i + 1; j < count; ++j) {
          join(edges[i].to, edges[j].to, share * edges[j].weight);
        }
        continue;
      }
      const double drawn = static_cast<double>(random_() >> 11) * 0x1p-53 * tails_[i + 1];
      const auto past = std::partition_point(tails_.begin() + i + 2, tails_.end() - 1,
                                             [=](double tail) { return tail > drawn; });
      join(edges[i].to, edges[past - tails_.begin() - 1].to, share * tails_[i + 1]);
    }
    return tails_[0];
  }

  Star star_;
  std::vector<std::vector<Edge>> edges_;
  std::vector<Index> degrees_;
  std::vector<bool> gone_;
  std::vector<std::vector<Index>> queues_;  // by degree
  std::size_t least_ = 0;
  std::vector<double> tails_;
  std::mt19937_64 random_;
};

}  // namespace

void sweep(Context context, const Stars& stars, Matrix values, Matrix sums, Matrix solved,
           Matrix out) {
  const Index stride = padded(context.kernels, out.cols);
  const bool pads = values.data && values.stride != stride;
  const Buffer copy(pads ? values.rows * stride : 0);
  if (pads) copy_rows(context.team, values, {copy.data(), values.rows, values.cols, stride});
  const Buffer total =
      sum_stars(context, stars, out.rows, stride, [&](Index first, Index end, double* slot) {
        const SweepJob job{stars.starts.data() + first,
                           end - first,
                           out.cols,
                           stars.weights.data,
                           stars.weights.step,
                           stars.basis.data(),
                           static_cast<Index>(stars.basis.size()),
                           stars.others.data(),
                           static_cast<Index>(stars.others.size()),
                           out.rows * stride > kCachedNumbers,
                           pads ? copy.data() : values.data,
                           sums.data ? sums[first] : nullptr,
                           solved.data ? solved[first] : nullptr,
                           stars.count() * out.cols,
                           out.data ? slot : nullptr};
        if (!context.kernels.sweep_stars(job)) refuse_code();
      });
  if (out.data) copy_rows(context.team, {total.data(), out.rows, out.cols, stride}, out);
}

void schur_diagonal(Context context, const Stars& stars, double* out) {
  const LevelSet set = stars.others[0];
  const Buffer total =
      sum_stars(context, stars, set.size, 1, [&](Index first, Index end, double* slot) {
        std::vector<double> edges(set.size);
        for (Index star = first; star < end; ++star) {
          const Index from = stars.starts[star], to = stars.starts[star + 1];
          double weight = 0;
          for (Index cell = from; cell < to; ++cell) {
            weight += stars.weights[cell];
            edges[level_of(set, cell)] += stars.weights[cell];
          }
          const double inverse = 1 / weight;
          for (Index cell = from; cell < to; ++cell) {
            const Index level = level_of(set, cell);
            const double edge = std::exchange(edges[level], 0);
            slot[level] += edge * inverse * (weight - edge);
          }
        }
      });
  std::copy_n(total.data(), set.size, out);
}

LaplacianFactor factor_laplacian(Context context, const Stars& stars) {
  const Index levels = stars.others[0].size;
  Elimination elimination(levels);
  LaplacianFactor factor;
  factor.starts.push_back(0);
  in_turn(context.team, stars.count(), [&](Index star) { elimination.add_star(stars, star); });
  for (Index level = 0; level < levels; ++level) elimination.enqueue(level);
  in_turn(context.team, levels, [&](Index) { elimination.eliminate_next(factor); });
  return factor;
}

void solve_laplacian(Context context, const LaplacianFactor& factor, Matrix values) {
  const Index cols = values.cols;
  in_turn(context.team, values.rows, [&](Index step) {
    const double* pivot_row = values[factor.order[step]];
    for (Index at = factor.starts[step]; at < factor.starts[step + 1]; ++at) {
      add_multiple(factor.shares[at], pivot_row, values[factor.neighbours[at]], cols);
    }
  });
  in_turn(context.team, values.rows, [&](Index back) {
    const Index step = values.rows - 1 - back;
    double* pivot_row = values[factor.order[step]];
    for (Index j = 0; j < cols; ++j) pivot_row[j] *= factor.inverse_pivots[step];
    for (Index at = factor.starts[step]; at < factor.starts[step + 1]; ++at) {
      add_multiple(factor.shares[at], values[factor.neighbours[at]], pivot_row, cols);
    }
  });
}

}  // namespace gramfit
