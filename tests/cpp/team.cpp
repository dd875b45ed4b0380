#include "check.hpp"
#include "core/reduce.hpp"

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

const Check rounds_check("each task runs once, in every round", [](Trial& trial) {
  std::vector<int> runs(17);
  for (int round = 1; round <= 200; ++round) {
    // Cheap rounds skip the helpers, and a pause puts them to sleep.
    if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    trial.context.team.run(runs.size(), round % 3 ? kCostly : 0, [&](Index i, int) { ++runs[i]; });
    for (const int count : runs) trial.expect("the number of runs", count, round);
  }
});

const Check order_check("chunks merge in rising order", [](Trial& trial) {
  std::vector<double> merged;
  reduce(
      trial.context.team, 300, kCostly, 1,
      [](Index chunk, int, double* slot) {
        if (chunk % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        *slot += static_cast<double>(chunk);
      },
      [&](const double* slot) { merged.push_back(*slot); });
  for (Index chunk = 0; chunk < 300; ++chunk) trial.expect("a chunk", merged.at(chunk), chunk);
});

const Check error_check("a task's error reaches the caller", [](Trial& trial) {
  for (const Index failing : {0, 1, 150, 299}) {
    Team team(trial.context.team.size());
    const auto compute = [&](Index chunk, int, double*) {
      if (chunk == failing) throw std::bad_alloc();
    };
    const auto sum = [&] { reduce_sum({trial.context.kernels, team}, 300, kCostly, 1, compute); };
    trial.expect("having thrown", throws<std::bad_alloc>(sum), true);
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
