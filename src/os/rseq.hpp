// Restartable sequences on glibc's registration, and the fence that interrupts them.
//
// A section runs on one CPU from its first instruction to its last, which is the commit, or the
// kernel sends it to the abort label. Sections here never retry: an abort is just a slow path.
#pragma once

#include <sched.h>
#include <sys/rseq.h>

#include <cstddef>
#include <cstdint>

#if defined(__SANITIZE_THREAD__)
#define HUGESLAB_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define HUGESLAB_TSAN
#endif
#endif

// TSan can't see what orders two sections on one CPU.
#if defined(__x86_64__) && !defined(HUGESLAB_TSAN)
#define HUGESLAB_RSEQ

// Opens a section and leaves the CPU's number in %[scratch]: -1 or -2 on a thread that is not
// registered. The asm statement needs HUGESLAB_RSEQ_INPUTS and the label `missed`.
#define HUGESLAB_RSEQ_BEGIN                                                   \
  ".pushsection .data.rel.ro.rseq, \"aw?\"\n"                                 \
  ".balign 32\n"                                                              \
  "3: .quad 0, 1f, 2f - 1f, 4f\n" /* struct rseq_cs */                        \
  ".popsection\n"                                                             \
  ".pushsection .text.rseq_abort, \"ax?\"\n"                                  \
  ".byte 0x0f, 0xb9, 0x3d\n" /* makes the signature a trapping instruction */ \
  ".long %c[signature]\n"                                                     \
  "4: jmp %l[missed]\n"                                                       \
  ".popsection\n"                                                             \
  "lea 3b(%%rip), %q[scratch]\n"                                              \
  "mov %q[scratch], %%fs:%c[rseq_cs](%[rseq])\n"                              \
  "1: movslq %%fs:%c[cpu_id](%[rseq]), %q[scratch]\n"

// Follows the committing store.
#define HUGESLAB_RSEQ_END "2:\n"

// `area` is rseq_area().
#define HUGESLAB_RSEQ_INPUTS(area)                                                            \
  [rseq] "r"(area), [signature] "i"(RSEQ_SIG), [rseq_cs] "i"(offsetof(struct rseq, rseq_cs)), \
      [cpu_id] "i"(offsetof(struct rseq, cpu_id))
#endif

namespace hugeslab::os {

// Whether sections and the fence both work here. Registers the process for the fence.
bool enable_rseq();

// Returns once every section that had begun, on any CPU, has committed or aborted.
bool rseq_fence();

// Ends this thread's registration, so that all of its sections miss, or starts it again.
bool set_rseq_registered(bool registered);

// Where glibc's area lies from the thread pointer. Never zero, which is the control block's place.
inline ptrdiff_t rseq_area() {
#ifdef HUGESLAB_RSEQ
  return __rseq_offset;
#else
  return 0;
#endif
}

// Negative on a thread that is not registered.
inline int rseq_cpu(ptrdiff_t area) {
  char* const start = static_cast<char*>(__builtin_thread_pointer()) + area;
  return static_cast<int>(reinterpret_cast<const volatile struct rseq*>(start)->cpu_id);
}

// Out of date as soon as it is read. Never a system call where there is rseq or a vDSO.
inline unsigned current_cpu() {
#ifdef HUGESLAB_RSEQ
  if (const int cpu = rseq_cpu(__rseq_offset); cpu >= 0) [[likely]]
    return cpu;
#endif
  const int cpu = sched_getcpu();
  return cpu < 0 ? 0 : cpu;
}

}  // namespace hugeslab::os
