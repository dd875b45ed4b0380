#include "core/threads/pipeline.hpp"

#include <algorithm>
#include <numeric>

namespace gramfit {
namespace {

// A graph covers a window of slabs, and is run again for the next. This bounds its memory.
constexpr Index kTasksPerWindow = 1 << 13;
constexpr Index kLeastWindow = 4 * Pipeline::kSlabsInFlight;

// The tasks of one slab, by their place: open, `packs` that pack, a join, the tiles, and close.
Graph graph_of(Index slabs, Index packs, Index tiles) {
  const Index length = packs + tiles + 3, ring = Pipeline::kSlabsInFlight;
  Graph graph;
  for (Index slab = 0; slab < slabs; ++slab) {
    const auto before = [&](Index back, Index place) {
      return slab < back ? Graph::kNone : (slab - back) * length + place;
    };
    const Index opened = graph.add({before(1, 0), before(ring, length - 1)});
    for (Index pack = 0; pack < packs; ++pack) graph.add({opened});
    const Index packed = graph.add();
    for (Index task = opened; task < packed; ++task) graph.wait_for(task);
    for (Index tile = 0; tile < tiles; ++tile) graph.add({packed, before(1, packs + 2 + tile)});
    const Index closed = graph.add();
    for (Index task = packed; task < closed; ++task) graph.wait_for(task);
  }
  return graph;
}

// The stage that was freed last is taken first, since it is still in cache.
class FreeStages {
 public:
  explicit FreeStages(Index count) : free_(count) { std::iota(free_.begin(), free_.end(), 0); }

  Index take() {
    const std::lock_guard lock(mutex_);
    const Index stage = free_.back();
    free_.pop_back();
    return stage;
  }

  void give(Index stage) {
    const std::lock_guard lock(mutex_);
    free_.push_back(stage);
  }

 private:
  std::mutex mutex_;
  std::vector<Index> free_;
};

}  // namespace

void Pipeline::schedule(Team& team, const Step& open, const Step& pack,
                        const Step& multiply) const {
  if (slabs == 0) return;
  const Index packs = lesser(parts, ceil_div(team.size(), groups)), length = packs + tiles + 3;
  const Index longest = std::max(kTasksPerWindow / (groups * length), kLeastWindow);
  const Index window = ceil_div(slabs, ceil_div(slabs, longest));
  const Graph graph = graph_of(window, packs, tiles);
  FreeStages free(groups * kSlabsInFlight);
  std::vector<Index> stages(groups * window);
  const double cost = slab_cost * static_cast<double>(groups * lesser(slabs, kSlabsInFlight));
  for (Index first = 0; first < slabs; first += window) {
    team.run(graph, groups, cost, [&](Index group, Index task, int worker) {
      const Index slab = first + task / length, place = task % length;
      if (slab >= slabs) return;
      Index& stage = stages[group * window + slab - first];
      if (place == 0) {
        stage = free.take();
        open(stage, group, slab, worker);
      } else if (place <= packs) {
        for (Index part = (place - 1) * parts / packs; part < place * parts / packs; ++part) {
          pack(stage, group, part, worker);
        }
      } else if (place == length - 1) {
        free.give(stage);
      } else if (place > packs + 1) {
        multiply(stage, group, place - packs - 2, worker);
      }
    });
  }
}

}  // namespace gramfit
