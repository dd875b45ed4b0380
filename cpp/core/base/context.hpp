// What every routine of the core is given: loops, threads to run them on, and block sizes.
#pragma once

#include <vector>

#include "core/base/blocking.hpp"
#include "core/threads/team.hpp"
#include "kernels/kernels.hpp"

namespace gramfit {

struct Context {
  const Kernels& kernels;
  Team& team;
  const Blocking& blocking = host_blocking();
};

// The instruction sets that this build has and this CPU runs, best first.
std::vector<const Kernels*> available_kernels();
// What a pass over memory costs on this CPU beside their products, where AVX2 has 1.
int pass_cost(const Kernels& kernels);

}  // namespace gramfit
