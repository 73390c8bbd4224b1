// Restartable sequences on glibc's registration, and the fence that interrupts them.
//
// A section runs on one CPU from its first instruction to its last, which is the commit, or the
// kernel sends it to the abort label. Sections here never retry: an abort is just a slow path.
// os/arch.hpp has them.
#pragma once

#include <sched.h>

#include <cstddef>
#include <cstdint>

#include "os/arch.hpp"

#if defined(__SANITIZE_THREAD__)
#define HUGESLAB_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define HUGESLAB_TSAN
#endif
#endif

// TSan can't see what orders two sections on one CPU.
#if defined(HUGESLAB_SECTIONS) && !defined(HUGESLAB_TSAN)
#define HUGESLAB_RSEQ
#endif

namespace hugeslab::os {

// Where glibc's area lies from the thread pointer, or zero if it has registered none.
ptrdiff_t rseq_area();

// Whether the running kernel lets an interrupted section carry on, where it must abort it. Two
// threads could then take the same block.
bool breaks_sections();
// The same of a kernel for arm64, by the release that uname(2) gives.
bool breaks_sections_on_arm64(const char* release);

// Whether sections and the fence both work here. Registers the process for the fence.
bool enable_rseq();

// Returns once every section that had begun, on any CPU, has committed or aborted. It is also a
// full barrier on each CPU that runs a thread of this process.
bool rseq_fence();

// Ends this thread's registration, so that all of its sections miss, or starts it again. False if
// glibc has made none.
bool set_rseq_registered(bool registered);

// -1 or -2 on a thread that is not registered.
inline int rseq_cpu(ptrdiff_t area) {
  char* const start = static_cast<char*>(__builtin_thread_pointer()) + area;
  return *reinterpret_cast<const volatile int32_t*>(start + arch::kCpuId);
}

// Out of date as soon as it is read. `area` is rseq_area(), or zero to ask glibc. Never a system
// call where there is rseq or a vDSO for it.
inline unsigned current_cpu(ptrdiff_t area) {
  if (const int cpu = area != 0 ? rseq_cpu(area) : -1; cpu >= 0) [[likely]]
    return cpu;
  const int cpu = sched_getcpu();
  return cpu < 0 ? 0 : cpu;
}

}  // namespace hugeslab::os
