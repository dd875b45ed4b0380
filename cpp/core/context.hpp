// What every routine of the core is given: the loops to use, and the threads to run them on.
#pragma once

#include <vector>

#include "core/team.hpp"
#include "kernels/kernels.hpp"

namespace gramfit {

struct Context {
  const Kernels& kernels;
  Team& team;
};

// The instruction sets that this build has and this CPU runs, best first.
std::vector<const Kernels*> available_kernels();

}  // namespace gramfit
