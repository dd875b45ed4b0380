// The schedule of a product over many slabs of rows. It knows nothing of the numbers.
//
// Rows come in groups, each with its own output. A slab is opened, packed in parts, and then added
// to each tile of its group's output. A group's slabs are opened in order and reach each tile in
// order, so the bits do not depend on the threads. Nothing else is ordered: while one thread is
// held up, the others go on with the next few slabs, or with another group.
#pragma once

#include "core/threads/team.hpp"

namespace gramfit {

struct Pipeline {
  Index groups;
  Index slabs;  // in each group
  Index parts;
  Index tiles;
  double slab_cost;

  // make() returns a stage, the storage for one slab. The other calls are open(stage, group, slab),
  // pack(stage, part, worker) and multiply(stage, group, tile, worker).
  template <class Make, class Open, class Pack, class Multiply>
  void run(Team& team, Make make, Open open, Pack pack, Multiply multiply) const {
    std::vector<std::optional<decltype(make())>> stages(groups * kSlabsInFlight);
    schedule(
        team,
        [&](Index stage, Index group, Index slab, int) {
          if (!stages[stage]) stages[stage].emplace(make());
          open(*stages[stage], group, slab);
        },
        [&](Index stage, Index, Index part, int worker) { pack(*stages[stage], part, worker); },
        [&](Index stage, Index group, Index tile, int worker) {
          multiply(*stages[stage], group, tile, worker);
        });
  }

  // For each group. Stages are made only when threads do run ahead.
  static constexpr Index kSlabsInFlight = 4;

 private:
  using Step = std::function<void(Index stage, Index group, Index index, int worker)>;
  void schedule(Team& team, const Step& open, const Step& pack, const Step& multiply) const;
};

}  // namespace gramfit
