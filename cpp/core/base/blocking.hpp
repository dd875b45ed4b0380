// Block sizes and prefetch distances, derived from the CPU's caches.
//
// They may decide what is packed, fetched or visited together, but never where a sum is cut or in
// what order its terms are added: results depend on the shape and the instruction set alone. So a
// block that feeds a sum must be a whole number of runs of a fixed length, such as kSlabRows.
#pragma once

#include "kernels/table.hpp"

namespace gramfit {

// The rows that a product on panels sums in registers before it adds them to its output.
constexpr Index kSlabRows = 192;

// The bytes of data cache that one core has.
struct Caches {
  Index l1;
  Index l2;
};

struct Blocking {
  explicit Blocking(Caches caches);

  Index l1_strip_bytes;  // a strip that stays in L1 while its source streams past
  Index l2_strip_bytes;  // a strip that stays in L2, beside the next one's source and the sums
  Index prefetch_bytes;  // how far ahead of a sequential read to fetch
  Index tile_bytes;      // the panels of a tile's columns, which stay in L2 while its rows pass
};

// For this CPU, or for a common one if the system does not say.
const Blocking& host_blocking();

}  // namespace gramfit
