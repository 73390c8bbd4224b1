// What profile/unwind.cpp needs of an architecture. On any other, it has no stacks.
#pragma once

#include <signal.h>
#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

namespace hugeslab::os::arch {

// The registers that lead from a function to its caller.
struct Frame {
  uintptr_t pc = 0;
  uintptr_t sp = 0;
  uintptr_t fp = 0;
};

#if defined(__x86_64__)

// In DWARF's tables.
inline constexpr unsigned kFpColumn = 6;
inline constexpr unsigned kSpColumn = 7;

[[gnu::always_inline]] inline Frame current_frame() {
  Frame frame;
  asm volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0"
               : "=a"(frame.pc), "=c"(frame.sp), "=d"(frame.fp));
  return frame;
}

#elif defined(__AARCH64EL__)

inline constexpr unsigned kFpColumn = 29;
inline constexpr unsigned kSpColumn = 31;

// The clobber makes the function save its return address first.
[[gnu::always_inline]] inline Frame current_frame() {
  Frame frame;
  asm volatile("mov %2, x29; mov %1, sp; adr %0, ."
               : "=r"(frame.pc), "=r"(frame.sp), "=r"(frame.fp)
               :
               : "x30");
  return frame;
}

#else

inline constexpr unsigned kFpColumn = 0;
inline constexpr unsigned kSpColumn = 0;

inline Frame current_frame() { return {}; }

#endif

#if defined(__AARCH64EL__)

// Of pointer authentication.
inline uintptr_t without_signature(uintptr_t return_address) {
  register uintptr_t x30 asm("x30") = return_address;
  asm("hint 7" : "+r"(x30));  // xpaclri
  return x30;
}

// If `code` is the vDSO's return from a signal, which has no unwind table: how far above the stack
// pointer the kernel has saved each register.
inline std::optional<Frame> saved_by_signal(uintptr_t code) {
  constexpr uint32_t kReturn[] = {0xd2801168, 0xd4000001};  // mov x8, SYS_rt_sigreturn; svc 0
  if (std::memcmp(reinterpret_cast<const void*>(code), kReturn, sizeof kReturn) != 0) return {};
  constexpr size_t kSaved = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext);
  return Frame{kSaved + offsetof(mcontext_t, pc), kSaved + offsetof(mcontext_t, sp),
               kSaved + offsetof(mcontext_t, regs) + kFpColumn * sizeof(uint64_t)};
}

#else

inline uintptr_t without_signature(uintptr_t return_address) { return return_address; }
inline std::optional<Frame> saved_by_signal(uintptr_t) { return {}; }

#endif

}  // namespace hugeslab::os::arch
