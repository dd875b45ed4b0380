#include "core/base/context.hpp"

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

bool multiplies_fast(const Kernels& kernels) {
#if defined(__x86_64__)
  // Zen 4 runs a 512-bit instruction as two halves, and Zen 5 also reads memory twice as fast.
  if (__builtin_cpu_is("amd")) return false;
#endif
  return kernels.width >= 8;
}

}  // namespace gramfit
