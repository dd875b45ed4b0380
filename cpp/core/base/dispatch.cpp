#include "core/base/context.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

int pass_cost(const Kernels& kernels) {
  if (kernels.width < 8) return 1;
#if defined(__x86_64__)
  static const unsigned family = [] {
    unsigned version = 0, unused;
    __get_cpuid(1, &version, &unused, &unused, &unused);
    return (version >> 8 & 0xf) + (version >> 20 & 0xff);
  }();
  // Zen 4 runs a 512-bit instruction as two halves. Zen 5 does not, but reads memory quickly.
  if (__builtin_cpu_is("amd")) return family == 0x19 ? 1 : 2;
#endif
  return 4;
}

}  // namespace gramfit
