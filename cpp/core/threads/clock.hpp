// The CPU time of this thread. On Windows it moves in steps of 10 ms or more.
#pragma once

#include <ctime>

namespace gramfit {

inline double cpu_seconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace gramfit
