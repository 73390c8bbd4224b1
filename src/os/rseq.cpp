#include "os/rseq.hpp"

#include <linux/membarrier.h>
#include <linux/rseq.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

// glibc has these from 2.35, and RHEL's 2.34 has them too. No other file may name them.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] extern const ptrdiff_t __rseq_offset;
[[gnu::weak, gnu::visibility("default")]] extern const unsigned __rseq_size;
}

namespace hugeslab::os {

static_assert(arch::kCpuId == offsetof(rseq, cpu_id) && arch::kRseqCs == offsetof(rseq, rseq_cs));

ptrdiff_t rseq_area() { return &__rseq_size != nullptr && __rseq_size != 0 ? __rseq_offset : 0; }

// arm64 did not note interrupts from user space from 6.19 until the fix, commit 411c1cf43039, which
// is in 7.0.14 and 7.1. No test at start-up could prove that an abort is never missed.
bool breaks_sections_on_arm64(const char* release) {
  using Version = std::array<unsigned, 3>;
  Version version = {};
  std::sscanf(release, "%u.%u.%u", &version[0], &version[1], &version[2]);
  const bool candidate =
      std::strstr(release, "-rc") != nullptr || std::strstr(release, ".rc") != nullptr;
  return (version >= Version{6, 19, 0} && version < Version{7, 0, 14}) ||
         (version == Version{7, 1, 0} && candidate);
}

bool breaks_sections() {
  const auto* const platform = reinterpret_cast<const char*>(getauxval(AT_PLATFORM));
  if (platform == nullptr || std::strstr(platform, "aarch64") == nullptr) return false;
  utsname kernel = {};
  return uname(&kernel) != 0 || breaks_sections_on_arm64(kernel.release);
}

bool rseq_fence() {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ, 0, 0) == 0;
}

#ifdef HUGESLAB_RSEQ

bool enable_rseq() {
  return rseq_area() != 0 && !breaks_sections() &&
         syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ, 0, 0) == 0;
}

bool set_rseq_registered(bool registered) {
  if (rseq_area() == 0) return false;
  char* const area = static_cast<char*>(__builtin_thread_pointer()) + rseq_area();
  // The kernel wants the length that glibc gave it: __rseq_size, but at least the original 32.
  return syscall(SYS_rseq, area, std::max(__rseq_size, 32U), registered ? 0 : RSEQ_FLAG_UNREGISTER,
                 arch::kRseqSignature) == 0;
}

#else

bool enable_rseq() { return false; }
bool set_rseq_registered(bool) { return false; }

#endif

}  // namespace hugeslab::os
