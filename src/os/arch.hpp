// All code that belongs to one architecture lies in that architecture's file, which has:
//
//   pop, push, move, add The sections of heap/fronts.hpp. Each declines with nothing changed.
//   top_bits             For heap/byte_line.hpp, which can do without it.
//   kRseqSignature       What the kernel wants to find in front of an abort label.
//   HUGESLAB_VFORK       The instructions of api/vfork.cpp's wrapper.
//   interrupted_at       The instruction at which a signal came.
//   InterruptedCall      The system call at which it came, if any, for threads/interruption.cpp.
//   TrappedCall          For os/fork_trap.cpp, where Linux has Syscall User Dispatch.
//
// Any other architecture gets the portable front. Only what the profiler needs to walk a stack
// lies apart, in arch/frame.hpp.
#pragma once

#include <cstddef>

namespace hugeslab::os::arch {

// Where the sections find things. They are handed the address of a `Fronts`, which holds the
// distance from itself to each CPU's front.
struct Offsets {
  size_t distances;
  // In a front.
  size_t first_tile;
  size_t tile_count;
  size_t tags;
  size_t stacks;  // for each tag, a 32-bit top and a 32-bit limit
};

enum class Pushed { kYes, kNo, kFull };

// `push` is given the first three. At a full stack it has filled in the rest.
struct Found {
  ptrdiff_t area;
  void* front;  // first the Fronts
  size_t tile;  // first of all memory, then within the front's range
  size_t cpu;
  size_t tag;
};

// In struct rseq.
inline constexpr size_t kCpuId = 4;
inline constexpr size_t kRseqCs = 8;

// Without optimization, Clang mixes up the outputs of an asm goto at its labels.
#if defined(__clang__) && !defined(__OPTIMIZE__)
inline constexpr Pushed kOnFull = Pushed::kNo;
#else
inline constexpr Pushed kOnFull = Pushed::kFull;
#endif

}  // namespace hugeslab::os::arch

#if defined(__clang__) && __clang_major__ < 17
#error "The sections need Clang 17 or later, for their outputs at a label and their unwind entries."
#endif

#if defined(__x86_64__)
#include "os/arch/x86_64.hpp"
#elif defined(__AARCH64EL__)
#include "os/arch/arm64.hpp"
#else
#include "os/arch/other.hpp"
#endif

namespace hugeslab::os::arch {

#ifdef HUGESLAB_USER_DISPATCH
inline constexpr bool kHasUserDispatch = true;
#else
inline constexpr bool kHasUserDispatch = false;
#endif

}  // namespace hugeslab::os::arch

#define HUGESLAB_DEFINE_VFORK           \
  asm(".pushsection .text\n"            \
      ".balign 4\n"                     \
      ".globl vfork\n"                  \
      ".type vfork, @function\n"        \
      "vfork:\n"                        \
      ".cfi_startproc\n" HUGESLAB_VFORK \
      ".cfi_endproc\n"                  \
      ".size vfork, . - vfork\n"        \
      ".popsection\n")
