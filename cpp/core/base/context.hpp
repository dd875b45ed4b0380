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
// Whether they multiply so fast on this CPU that a pass over memory is costly beside a product.
bool multiplies_fast(const Kernels& kernels);

}  // namespace gramfit
