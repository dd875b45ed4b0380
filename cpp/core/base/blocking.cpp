#include "core/base/blocking.hpp"

#include <algorithm>
#include <cstdio>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <unistd.h>
#endif

namespace gramfit {
namespace {

constexpr Caches kCommon{32 << 10, 512 << 10};
// Virtual machines can report nonsense, and a cache that a cluster shares is not one core's.
constexpr Caches kLeast{16 << 10, 128 << 10};
constexpr Caches kMost{128 << 10, 4 << 20};

// Zero stands for a size that is not known.
#if defined(__APPLE__)
Index system_value(const char* name) {
  Index value = 0;
  std::size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

Caches reported_caches() {
  const Index sharing = system_value("hw.perflevel0.cpusperl2");
  if (sharing <= 0) return {system_value("hw.l1dcachesize"), system_value("hw.l2cachesize")};
  return {system_value("hw.perflevel0.l1dcachesize"),
          system_value("hw.perflevel0.l2cachesize") / sharing};
}
#elif defined(__GLIBC__) && defined(__x86_64__)
Caches reported_caches() {
  return {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
}
#else
Index size_in(const char* path) {
  long kilobytes = 0;
  if (std::FILE* file = std::fopen(path, "r")) {
    if (std::fscanf(file, "%ldK", &kilobytes) != 1) kilobytes = 0;
    std::fclose(file);
  }
  return Index{kilobytes} * 1024;
}

// Linux lists a core's L1 data, L1 instruction and L2 caches in that order.
Caches reported_caches() {
  return {size_in("/sys/devices/system/cpu/cpu0/cache/index0/size"),
          size_in("/sys/devices/system/cpu/cpu0/cache/index2/size")};
}
#endif

}  // namespace

Blocking::Blocking(Caches caches) {
  const Index l1 = caches.l1 > 0 ? std::clamp(caches.l1, kLeast.l1, kMost.l1) : kCommon.l1;
  const Index l2 = caches.l2 > 0 ? std::clamp(caches.l2, kLeast.l2, kMost.l2) : kCommon.l2;
  l1_strip_bytes = l1 * 5 / 8;
  l2_strip_bytes = l2 / 4;
  prefetch_bytes = l1 / 8;
  tile_bytes = l2 / 2;
}

const Blocking& host_blocking() {
  static const Blocking blocking(reported_caches());
  return blocking;
}

}  // namespace gramfit
