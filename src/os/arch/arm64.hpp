// arm64's part of os/arch.hpp.
//
// The sections need no barrier. Two on one CPU are in program order, and a thread that moves passes
// the scheduler's barriers. Only a stopper writes to a stack from another CPU: it begins after the
// rseq fence, and ends with a release store of the front's distance. Every access of a section to
// the front takes its address from that distance, and so is ordered after the load of it.
#pragma once

#include <arm_neon.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <atomic>
#include <cstdint>

#define HUGESLAB_SECTIONS
#define HUGESLAB_TOP_BITS

namespace hugeslab::os::arch {

inline constexpr uint32_t kRseqSignature = 0xd428bc00;  // brk #0x45e0

// Arms a section that runs from the label 1 to the label 2, which follows the committing store.
//
// A signal that aborts it finds the thread at a jump outside its function. To an unwinder that is a
// frame of no size, which returns to the jump's target: the word after the rseq_cs in x17.
#define HUGESLAB_ARM                          \
  ".pushsection .data.rel.ro.rseq, \"aw?\"\n" \
  ".balign 32\n"                              \
  "3: .quad 0, 1f, 2f - 1f, 4f, %l[missed]\n" \
  ".popsection\n"                             \
  ".pushsection .text.rseq_abort, \"ax?\"\n"  \
  ".balign 4\n"                               \
  ".inst %c[signature]\n"                     \
  ".cfi_startproc\n"                          \
  ".cfi_signal_frame\n"                       \
  ".cfi_return_column 17\n"                   \
  ".cfi_escape 0x10, 17, 2, 0x81, 32\n"       \
  "4: b %l[missed]\n"                         \
  ".cfi_endproc\n"                            \
  ".popsection\n"                             \
  "adrp x17, 3b\n"                            \
  "add x17, x17, :lo12:3b\n"                  \
  "str x17, [%[rseq], %c[rseq_cs]]\n"

// Opens one, and leaves the CPU's front in %[front].
#define HUGESLAB_BEGIN(cpu)                  \
  HUGESLAB_ARM                               \
  "1: ldrsw %[" #cpu                         \
  "], [%[rseq], %c[cpu_id]]\n"               \
  "add %[front], %[fronts], %[" #cpu         \
  "], lsl 3\n"                               \
  "ldr %[front], [%[front], %c[distance]]\n" \
  "add %[front], %[fronts], %[front]\n"

#define HUGESLAB_AREA                                                \
  [rseq] "r"(static_cast<char*>(__builtin_thread_pointer()) + area), \
      [signature] "i"(size_t{kRseqSignature}), [rseq_cs] "i"(kRseqCs), [cpu_id] "i"(kCpuId)
#define HUGESLAB_INPUTS \
  HUGESLAB_AREA, [fronts] "r"(fronts), [distance] "i"(kAt.distances), [top] "i"(kAt.stacks)

template <Offsets kAt>
[[gnu::always_inline]] inline bool pop(ptrdiff_t area, void* fronts, size_t tag, void*& block) {
  size_t front, scratch, stack;
  asm volatile goto(
      HUGESLAB_BEGIN(scratch)
      "add %[stack], %[front], %[tag], lsl 3\n"
      "ldr %w[scratch], [%[stack], %c[top]]\n"
      "ldr %[block], [%[front], %[scratch], lsl 3]\n"
      "cbz %[block], %l[missed]\n"
      "sub %w[scratch], %w[scratch], 1\n"
      "str %w[scratch], [%[stack], %c[top]]\n"
      // The next block will be written too. Any other word does no harm.
      "2: ldr %[scratch], [%[front], %[scratch], lsl 3]\n"
      "prfm pstl1keep, [%[scratch]]\n"
      : [front] "=&r"(front), [scratch] "=&r"(scratch), [stack] "=&r"(stack), [block] "=&r"(block)
      : HUGESLAB_INPUTS, [tag] "r"(tag)
      : "x17", "memory"
      : missed);
  return true;
missed:
  return false;
}

template <Offsets kAt>
[[gnu::always_inline]] inline Pushed push(Found& found, void* block) {
  static_assert(kAt.tile_count == kAt.first_tile + 8, "one ldp loads both");
  const ptrdiff_t area = found.area;
  void* const fronts = found.front;
  void* front;
  size_t tile = found.tile, cpu, tag, scratch, bound, stack;
  asm volatile goto(
      HUGESLAB_BEGIN(cpu)
      "ldp %[scratch], %[bound], [%[front], %c[first_tile]]\n"
      "sub %[tile], %[tile], %[scratch]\n"
      "cmp %[tile], %[bound]\n"
      "b.hs %l[missed]\n"
      "ldr %[scratch], [%[front], %c[tags]]\n"
      "ldrb %w[tag], [%[scratch], %[tile]]\n"
      "add %[stack], %[front], %[tag], lsl 3\n"
      "ldp %w[scratch], %w[bound], [%[stack], %c[top]]\n"
      "cmp %w[scratch], %w[bound]\n"
      "b.hs %l[full]\n"
      "add %w[scratch], %w[scratch], 1\n"
      "str %[block], [%[front], %[scratch], lsl 3]\n"
      "str %w[scratch], [%[stack], %c[top]]\n"
      "2:\n"
      : [front] "=&r"(front), [tile] "+&r"(tile), [cpu] "=&r"(cpu),
        [tag] "=&r"(tag), [scratch] "=&r"(scratch), [bound] "=&r"(bound), [stack] "=&r"(stack)
      : HUGESLAB_INPUTS, [block] "r"(block), [first_tile] "i"(kAt.first_tile), [tags] "i"(kAt.tags)
      : "x17", "cc", "memory"
      : missed, full);
  asm volatile("");  // GCC before 12.4 may misplace the outputs of a goto that ends a block
  return Pushed::kYes;
full:
  found = {area, front, tile, cpu, tag};
  return kOnFull;
missed:
  return Pushed::kNo;
}

// `to` and `from` don't come from the distance, so here it takes an acquire: a load of a slot could
// otherwise pass the checks, and bring what was there before a stopper's work.
template <Offsets kAt>
[[gnu::always_inline]] inline bool move(ptrdiff_t area, void* fronts, const void* expected,
                                        size_t tag, uint32_t old_top, uint32_t new_top, void** to,
                                        void* const* from, size_t count) {
  size_t front, scratch, second;
  asm volatile goto(HUGESLAB_BEGIN(scratch)
                    "cmp %[front], %[expected]\n"  // so also the same node
                    "b.ne %l[missed]\n"
                    "add %[front], %[front], %[tag], lsl 3\n"
                    "add %[front], %[front], %c[top]\n"
                    "ldar %w[scratch], [%[front]]\n"
                    "cmp %w[scratch], %w[old_top]\n"
                    "b.ne %l[missed]\n"
                    "tbz %[count], 0, 5f\n"  // the odd pointer, then pairs
                    "ldr %[scratch], [%[from]], 8\n"
                    "str %[scratch], [%[to]], 8\n"
                    "subs %[count], %[count], 1\n"
                    "b.eq 6f\n"
                    "5: ldp %[scratch], %[second], [%[from]], 16\n"
                    "stp %[scratch], %[second], [%[to]], 16\n"
                    "subs %[count], %[count], 2\n"
                    "b.ne 5b\n"
                    "6: str %w[new_top], [%[front]]\n"
                    "2:\n"
                    : [front] "=&r"(front), [scratch] "=&r"(scratch), [second] "=&r"(second),
                      [count] "+&r"(count), [from] "+&r"(from), [to] "+&r"(to)
                    : HUGESLAB_INPUTS, [expected] "r"(expected), [tag] "r"(tag),
                      [old_top] "r"(old_top), [new_top] "r"(new_top)
                    : "x17", "cc", "memory"
                    : missed);
  return true;
missed:
  return false;
}

[[gnu::always_inline]] inline bool add(ptrdiff_t area, uint32_t cpu, void* count,
                                       ptrdiff_t amount) {
  size_t scratch;
  asm volatile goto(HUGESLAB_ARM
                    "1: ldr %w[scratch], [%[rseq], %c[cpu_id]]\n"
                    "cmp %w[scratch], %w[cpu]\n"
                    "b.ne %l[missed]\n"
                    "ldr %[scratch], [%[count]]\n"
                    "add %[scratch], %[scratch], %[amount]\n"
                    "str %[scratch], [%[count]]\n"
                    "2:\n"
                    : [scratch] "=&r"(scratch)
                    : HUGESLAB_AREA, [cpu] "r"(cpu), [amount] "r"(amount), [count] "r"(count)
                    : "x17", "cc", "memory"
                    : missed);
  return true;
missed:
  return false;
}

#undef HUGESLAB_ARM
#undef HUGESLAB_BEGIN
#undef HUGESLAB_AREA
#undef HUGESLAB_INPUTS

// Of each byte of a cache line, plus `addend`, as if by sequentially consistent loads.
inline uint64_t top_bits(const uint8_t* line, uint8_t addend) {
  const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
  const auto quarter = [&](size_t index) {
    const uint8x16_t bytes = vaddq_u8(vld1q_u8(line + 16 * index), vdupq_n_u8(addend));
    return vandq_u8(vcltzq_s8(vreinterpretq_s8_u8(bytes)), weights);
  };
  // Only an acquiring load waits for an earlier releasing store.
  __atomic_load_n(line, __ATOMIC_SEQ_CST);
  const uint8x16_t sums =
      vpaddq_u8(vpaddq_u8(quarter(0), quarter(1)), vpaddq_u8(quarter(2), quarter(3)));
  std::atomic_thread_fence(std::memory_order_acquire);
  return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
}

// There is no vfork call, only clone(CLONE_VM | CLONE_VFORK | SIGCHLD) on the same stack.
static_assert(SYS_clone == 220);
#define HUGESLAB_VFORK                                                \
  "hint 34\n" /* bti c */                                             \
  "stp x29, x30, [sp, -16]!\n"                                        \
  ".cfi_adjust_cfa_offset 16\n"                                       \
  ".cfi_rel_offset x30, 8\n"                                          \
  "bl before_vfork\n"                                                 \
  "ldp x29, x30, [sp], 16\n"                                          \
  ".cfi_adjust_cfa_offset -16\n"                                      \
  ".cfi_restore x30\n"                                                \
  "and w9, w0, 0xff\n"                                                \
  "mov x0, 0x4111\n"                                                  \
  "mov x1, 0\n"                                                       \
  "mov x8, 220\n"                                                     \
  "svc 0\n"                                                           \
  "cbz x0, 1f\n"                                                      \
  "mov w1, w9\n"                                                      \
  "b after_vfork\n"                                                   \
  "1: mov x16, 1\n"                                                   \
  "hint 40\n" /* chkfeat: clears x16 under a guarded control stack */ \
  "cbz x16, 2f\n"                                                     \
  "ret\n"                                                             \
  "2: br x30\n" /* leaves the parent's entry there */

inline const char* interrupted_at(const ucontext_t& context) {
  return reinterpret_cast<const char*>(context.uc_mcontext.pc);
}

struct InterruptedCall {
  // The page before may not be mapped. A wrong "yes" does no harm.
  bool has_returned() const { return context.uc_mcontext.pc % 4096 == 0 || is_call(-1); }
  long result() const { return at(0); }

  bool will_restart() const { return is_call(0); }
  long number() const { return at(8); }
  long second_argument() const { return at(1); }
  void end_with(long result) const {
    context.uc_mcontext.regs[0] = result;
    context.uc_mcontext.pc += 4;
  }

  long at(int index) const { return static_cast<long>(context.uc_mcontext.regs[index]); }
  bool is_call(int index) const {
    return reinterpret_cast<const uint32_t*>(context.uc_mcontext.pc)[index] == 0xd4000001;  // svc 0
  }
  ucontext_t& context;
};

}  // namespace hugeslab::os::arch
