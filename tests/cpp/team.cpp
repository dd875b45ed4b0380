#include <set>
#include <thread>

#include "check.hpp"
#include "core/base/reduce.hpp"
#include "core/threads/clock.hpp"
#include "core/threads/pipeline.hpp"

namespace gramfit::selftest {
namespace {

constexpr double kCostly = 1e9;

// Whether `body` throws an Error.
template <class Error, class Body>
bool throws(Body body) {
  try {
    body();
  } catch (const Error&) {
    return true;
  }
  return false;
}

// The deadline only turns a hang into a failure.
template <class Ready>
void wait_until(Ready ready) {
  for (int naps = 0; !ready(); ++naps) {
    if (naps == 60'000) throw std::logic_error("the other threads stopped too");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

const Check rounds_check("each task runs once, in every round", [](Trial& trial) {
  std::vector<int> runs(17);
  instruments.always_share = false;
  for (int round = 1; round <= 200; ++round) {
    // Cheap rounds skip the helpers, and a pause puts them to sleep.
    if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    trial.context.team.run(runs.size(), round % 3 ? kCostly : 0, [&](Index i, int) { ++runs[i]; });
    for (const int count : runs) trial.expect("the number of runs", count, round);
  }
  instruments.always_share = true;
});

// The caller's work is of every length near the time that a helper takes to arrive.
const Check closing_check("no helper works on after its round", [](Trial& trial) {
  if (trial.context.team.size() == 1) return;
  std::atomic<int> ended{0}, late{0};
  int turns = 0;
  const std::function<void(int)> work = [&](int worker) {
    const int before = ended;
    for (int turn = 0; turn < (worker == 0 ? turns : 300); ++turn) {
      if (ended != before) ++late;
    }
  };
  Pool pool;
  const int width = pool.grow(2);
  for (int round = 0; round < 100'000; ++round) {
    turns = round % 100;
    pool.run(width, work);
    ++ended;
  }
  trial.expect("the turns that were late", late, 0);
});

const Check sharing_check("even the cheapest work is shared here", [](Trial& trial) {
  if (trial.context.team.size() == 1) return;
  int workers[2];
  trial.context.team.run(2, 0, [&](Index i, int worker) { workers[i] = worker; });
  if (workers[0] == 0) throw std::logic_error("no helper took part");
});

const Check rounding_mode_check("parked threads round as the caller does", [](Trial& trial) {
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    int modes[2];
    std::fesetround(mode);
    trial.context.team.run(2, kCostly, [&](Index i, int) { modes[i] = std::fegetround(); });
    std::fesetround(FE_TONEAREST);
    trial.expect("the mode", modes[0], mode);
  }
});

const Check callers_check("several callers at once", [](Trial& trial) {
  std::vector<double> totals(4);
  std::vector<std::thread> callers;
  for (double& total : totals) {
    callers.emplace_back([&] {
      for (int call = 0; call < 10; ++call) {
        Team team(trial.context.team.size());
        const auto count = [](Index, int, double* slot) { ++*slot; };
        total += reduce_sum({trial.context.kernels, team}, 9, kCostly, 1, count)[0];
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const double total : totals) trial.expect("the chunks", total, 90);
});

// Not associative and not commutative, so that the result tells the tree.
double join(double earlier, double later) {
  return std::fmod(3 * earlier + 5 * later + 1, 1000003);
}

double join_all(Index first, Index end) {
  if (end - first == 1) return static_cast<double>(first);
  Index half = 1;
  while (2 * half < end - first) half *= 2;
  return join(join_all(first, first + half), join_all(first + half, end));
}

const Check tree_check("chunks merge as a fixed tree", [](Trial& trial) {
  for (const Index chunks : {1, 2, 3, 7, 64, 65, 300}) {
    const auto compute = [](Index chunk, int, double* slot) {
      if (chunk % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      *slot += static_cast<double>(chunk);
    };
    const auto merge = [](double* sum, const double* more) { *sum = join(*sum, *more); };
    const Buffer root = reduce(trial.context.team, chunks, kCostly, 1, compute, merge);
    trial.expect("the root", root[0], join_all(0, chunks));
  }
});

const Check stall_check("a stalled chunk holds up no other, and little memory", [](Trial& trial) {
  if (trial.context.team.size() == 1) return;
  constexpr Index kChunks = 1 << 10;
  std::atomic<Index> finished{0};
  std::vector<double*> slots(kChunks);
  reduce_sum(trial.context, kChunks, kCostly, 1, [&](Index chunk, int, double* slot) {
    if (chunk == 0) wait_until([&] { return finished == kChunks - 1; });
    slots[chunk] = slot;
    ++finished;
  });
  const std::set<double*> distinct(slots.begin(), slots.end());
  if (distinct.size() > 20u * trial.context.team.size()) throw std::logic_error("too many slots");
});

// Each task's value is a function of those it waits for, so any that runs early shows.
const Check graph_check("a task waits for those before it", [](Trial& trial) {
  constexpr Index kTasks = 500, kCopies = 3;
  Graph graph;
  std::vector<std::pair<Index, Index>> inputs{{0, 0}};
  std::vector<double> wanted{join(0, 0)};
  graph.add();
  for (Index i = 1; i < kTasks; ++i) {
    const auto [a, b] = inputs.emplace_back(trial.draw(0, i), trial.draw(i / 2, i));
    graph.add({a, b});
    wanted.push_back(join(wanted[a], wanted[b]));
  }
  std::vector<double> values(kCopies * kTasks);
  trial.context.team.run(graph, kCopies, kCostly, [&](Index copy, Index i, int) {
    if (i % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    double* own = &values[copy * kTasks];
    own[i] += join(own[inputs[i].first], own[inputs[i].second]);
  });
  for (Index i = 0; i < kCopies * kTasks; ++i)
    trial.expect("a task", values[i], wanted[i % kTasks]);
});

// There are enough slabs for several windows.
const Check pipeline_check("slabs reach each tile in order, past a stalled one", [](Trial& trial) {
  constexpr Index kGroups = 2, kSlabs = 701, kParts = 3, kTiles = 4;
  struct Stage {
    Index slab;
    Index parts[kParts];
  };
  Index opened[kGroups] = {}, added[kGroups][kTiles] = {};
  std::atomic<Index> others{0};
  const bool stalls = trial.context.team.size() > 1;
  Pipeline{kGroups, kSlabs, kParts, kTiles, kCostly}.run(
      trial.context.team, [] { return Stage{}; },
      [&](Stage& stage, Index group, Index slab) {
        if (opened[group]++ != slab) throw std::logic_error("a slab opened out of turn");
        stage = {slab, {-1, -1, -1}};
      },
      [](Stage& stage, Index part, int) { stage.parts[part] = stage.slab; },
      [&](const Stage& stage, Index group, Index tile, int) {
        if (group == 0 && tile > 0) ++others;
        if (group == 0 && tile == 0 && stalls) {
          wait_until([&] { return others >= Pipeline::kSlabsInFlight * (kTiles - 1); });
        }
        for (const Index slab : stage.parts) {
          if (slab != added[group][tile]) throw std::logic_error("a slab came out of turn");
        }
        ++added[group][tile];
      });
  for (const auto& tiles : added) {
    for (const Index count : tiles) trial.expect("the slabs in a tile", count, kSlabs);
  }
});

const Check span_check("a chain is all span, and its copies are not", [](Trial& trial) {
  Graph chain;
  for (Index i = 0; i < 4; ++i) chain.add({i - 1});
  Team team(2);
  for (const Index copies : {1, 8}) {
    instruments.off_span = 0;
    instruments.record_span = true;
    team.run(chain, copies, kCostly, [](Index, Index, int) {
      for (const double start = cpu_seconds(); cpu_seconds() - start < 5e-4;) continue;
    });
    instruments.record_span = false;
    trial.expect("having time off the span", instruments.off_span > 1e-6, copies > 1);
  }
});

const Check error_check("a task's error reaches the caller", [](Trial& trial) {
  for (const Index failing : {0, 1, 150, 299}) {
    Team team(trial.context.team.size());
    const auto compute = [&](Index chunk, int, double*) {
      if (chunk == failing) throw std::bad_alloc();
    };
    const auto sum = [&] { reduce_sum({trial.context.kernels, team}, 300, kCostly, 1, compute); };
    trial.expect("having thrown", throws<std::bad_alloc>(sum), true);
    Graph chain;
    for (Index i = 0; i < 300; ++i) chain.add({i - 1});
    const auto step = [&](Index, Index i, int) { compute(i, 0, nullptr); };
    trial.expect("having thrown",
                 throws<std::bad_alloc>([&] { team.run(chain, 1, kCostly, step); }), true);
  }
});

const Check watch_check("the watcher stops the work", [](Trial& trial) {
  struct Stop {};
  Team team(trial.context.team.size(), [] { throw Stop{}; });
  const auto nap = [](Index, int) { std::this_thread::sleep_for(std::chrono::milliseconds(1)); };
  trial.expect("having stopped", throws<Stop>([&] { team.run(20000, kCostly, nap); }), true);
});

}  // namespace
}  // namespace gramfit::selftest
