#include "core/context.hpp"

namespace gramfit {

std::vector<const Kernels*> available_kernels() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl")) {
      found.push_back(&kernels_avx512);
    }
    found.push_back(&kernels_avx2);
  }
#elif defined(__aarch64__)
  found.push_back(&kernels_neon);
#endif
  found.push_back(&kernels_baseline);
  return found;
}

}  // namespace gramfit
