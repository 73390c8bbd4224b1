// x86-64's part of os/arch.hpp.
#pragma once

#include <emmintrin.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <span>

#define HUGESLAB_SECTIONS
#define HUGESLAB_TOP_BITS
#define HUGESLAB_USER_DISPATCH

namespace hugeslab::os::arch {

inline constexpr uint32_t kRseqSignature = 0x53053053;

// Arms a section that runs from the label 1 to the label 2, which follows the committing store.
//
// A signal that aborts it finds the thread at a jump outside its function. To an unwinder that is a
// frame of no size, which returns to the jump's target: rip + 5 + *(int32_t*)(rip + 1).
#define HUGESLAB_ARM                                                                      \
  ".pushsection .data.rel.ro.rseq, \"aw?\"\n"                                             \
  ".balign 32\n"                                                                          \
  "3: .quad 0, 1f, 2f - 1f, 4f\n" /* struct rseq_cs */                                    \
  ".popsection\n"                                                                         \
  ".pushsection .text.rseq_abort, \"ax?\"\n"                                              \
  ".byte 0x0f, 0xb9, 0x3d\n" /* makes the signature a trapping instruction */             \
  ".long %c[signature]\n"                                                                 \
  ".cfi_startproc\n"                                                                      \
  ".cfi_signal_frame\n"                                                                   \
  ".cfi_def_cfa_offset 0\n"                                                               \
  ".cfi_escape 0x16, 16, 13, 0x80, 1, 0x94, 4, 8, 32, 0x24, 8, 32, 0x26, 0x80, 5, 0x22\n" \
  "4: jmp %l[missed]\n"                                                                   \
  ".cfi_endproc\n"                                                                        \
  ".popsection\n"                                                                         \
  "lea 3b(%%rip), %q[scratch]\n"                                                          \
  "mov %q[scratch], %%fs:%c[rseq_cs](%[rseq])\n"

// Opens one, and turns %[front] from the address of the Fronts into that of the CPU's front.
#define HUGESLAB_BEGIN(cpu)                      \
  HUGESLAB_ARM                                   \
  "1: movslq %%fs:%c[cpu_id](%[rseq]), %q[" #cpu \
  "]\n"                                          \
  "add %c[distance](%[front], %q[" #cpu "], 8), %[front]\n"

#define HUGESLAB_AREA \
  [rseq] "r"(area), [signature] "i"(kRseqSignature), [rseq_cs] "i"(kRseqCs), [cpu_id] "i"(kCpuId)
#define HUGESLAB_INPUTS HUGESLAB_AREA, [distance] "i"(kAt.distances), [top] "i"(kAt.stacks)

template <Offsets kAt>
[[gnu::always_inline]] inline bool pop(ptrdiff_t area, void* front, size_t tag, void*& block) {
  size_t scratch;
  asm volatile goto(HUGESLAB_BEGIN(scratch)
                    "mov %c[top](%[front], %[tag], 8), %k[scratch]\n"
                    "mov (%[front], %[scratch], 8), %[block]\n"
                    "test %[block], %[block]\n"
                    "jz %l[missed]\n"
                    "dec %k[scratch]\n"
                    "mov %k[scratch], %c[top](%[front], %[tag], 8)\n"
                    // The fourth block from here will be written too. Any other word does no harm.
                    "2: mov -24(%[front], %[scratch], 8), %[scratch]\n"
                    "prefetchw (%[scratch])\n"
                    : [front] "+&r"(front), [scratch] "=&r"(scratch), [block] "=&a"(block)
                    : HUGESLAB_INPUTS, [tag] "r"(tag)
                    : "cc", "memory"
                    : missed);
  return true;
missed:
  return false;
}

template <Offsets kAt>
[[gnu::always_inline]] inline Pushed push(Found& found, void* block) {
  const ptrdiff_t area = found.area;
  void* front = found.front;
  size_t tile = found.tile, cpu, tag, scratch;
  asm volatile goto(HUGESLAB_BEGIN(cpu)
                    "sub %c[first_tile](%[front]), %[tile]\n"
                    "cmp %c[tile_count](%[front]), %[tile]\n"
                    "jae %l[missed]\n"
                    "mov %c[tags](%[front]), %[scratch]\n"
                    "movzbl (%[scratch], %[tile]), %k[tag]\n"
                    "mov %c[top](%[front], %[tag], 8), %k[scratch]\n"
                    "cmp %c[top] + 4(%[front], %[tag], 8), %k[scratch]\n"
                    "jae %l[full]\n"
                    "inc %k[scratch]\n"
                    "mov %[block], (%[front], %[scratch], 8)\n"
                    "mov %k[scratch], %c[top](%[front], %[tag], 8)\n"
                    "2:\n"
                    : [front] "+&r"(front), [tile] "+&r"(tile), [cpu] "=&r"(cpu),
                      [tag] "=&r"(tag), [scratch] "=&r"(scratch)
                    : HUGESLAB_INPUTS, [block] "r"(block), [first_tile] "i"(kAt.first_tile),
                      [tile_count] "i"(kAt.tile_count), [tags] "i"(kAt.tags)
                    : "cc", "memory"
                    : missed, full);
  asm volatile("");  // GCC before 12.4 may misplace the outputs of a goto that ends a block
  return Pushed::kYes;
full:
  found = {area, front, tile, cpu, tag};
  return kOnFull;
missed:
  return Pushed::kNo;
}

template <Offsets kAt>
[[gnu::always_inline]] inline bool move(ptrdiff_t area, void* front, const void* expected,
                                        size_t tag, uint32_t old_top, uint32_t new_top, void** to,
                                        void* const* from, size_t count) {
  size_t scratch;
  asm volatile goto(HUGESLAB_BEGIN(scratch)
                    "cmp %[front], %[expected]\n"  // so also the same node
                    "jne %l[missed]\n"
                    "cmp %[old_top], %c[top](%[front], %[tag], 8)\n"
                    "jne %l[missed]\n"
                    "test $1, %[count]\n"  // the odd pointer, then pairs
                    "jz 5f\n"
                    "mov -8(%[from], %[count], 8), %[scratch]\n"
                    "mov %[scratch], -8(%[to], %[count], 8)\n"
                    "dec %[count]\n"
                    "jz 6f\n"
                    "5: movups -16(%[from], %[count], 8), %%xmm0\n"
                    "movups %%xmm0, -16(%[to], %[count], 8)\n"
                    "sub $2, %[count]\n"
                    "jnz 5b\n"
                    "6: mov %[new_top], %c[top](%[front], %[tag], 8)\n"
                    "2:\n"
                    : [front] "+&r"(front), [scratch] "=&r"(scratch), [count] "+&r"(count)
                    : HUGESLAB_INPUTS, [expected] "r"(expected), [tag] "r"(tag),
                      [old_top] "r"(old_top), [new_top] "r"(new_top), [from] "r"(from), [to] "r"(to)
                    : "cc", "memory", "xmm0"
                    : missed);
  return true;
missed:
  return false;
}

[[gnu::always_inline]] inline bool add(ptrdiff_t area, uint32_t cpu, void* count,
                                       ptrdiff_t amount) {
  size_t scratch;
  asm volatile goto(HUGESLAB_ARM
                    "1: cmp %[cpu], %%fs:%c[cpu_id](%[rseq])\n"
                    "jne %l[missed]\n"
                    "addq %[amount], %[count]\n"
                    "2:\n"
                    : [scratch] "=&r"(scratch)
                    : HUGESLAB_AREA, [cpu] "r"(cpu), [amount] "er"(amount),
                      [count] "m"(*static_cast<uint64_t*>(count))
                    : "cc", "memory"
                    : missed);
  return true;
missed:
  return false;
}

#undef HUGESLAB_ARM
#undef HUGESLAB_BEGIN
#undef HUGESLAB_AREA
#undef HUGESLAB_INPUTS

// Of each byte of a cache line, plus `addend`. On x86-64 these are sequentially consistent loads.
inline uint64_t top_bits(const uint8_t* line, uint8_t addend) {
  const __m128i addends = _mm_set1_epi8(static_cast<char>(addend));
  const auto quarter = [&](int index) {
    const __m128i bytes = _mm_load_si128(reinterpret_cast<const __m128i*>(line) + index);
    return uint64_t{static_cast<uint32_t>(_mm_movemask_epi8(_mm_add_epi8(bytes, addends)))}
           << 16 * index;
  };
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const uint64_t bits = quarter(0) | quarter(1) | quarter(2) | quarter(3);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return bits;
}

// The child leaves by a jump. A return would pop the entry that its parent needs on a shadow stack.
static_assert(SYS_vfork == 58);
#define HUGESLAB_VFORK          \
  "endbr64\n"                   \
  "push %rax\n"                 \
  ".cfi_adjust_cfa_offset 8\n"  \
  "call before_vfork\n"         \
  "movzbl %al, %esi\n"          \
  "pop %rdx\n"                  \
  ".cfi_adjust_cfa_offset -8\n" \
  "pop %rdx\n"                  \
  ".cfi_adjust_cfa_offset -8\n" \
  ".cfi_register %rip, %rdx\n"  \
  "mov $58, %eax\n"             \
  "syscall\n"                   \
  "mov %rax, %rdi\n"            \
  "test %rax, %rax\n"           \
  "jnz 1f\n"                    \
  "jmp *%rdx\n"                 \
  "1: push %rdx\n"              \
  ".cfi_adjust_cfa_offset 8\n"  \
  ".cfi_restore %rip\n"         \
  "jmp after_vfork\n"

inline const char* interrupted_at(const ucontext_t& context) {
  return reinterpret_cast<const char*>(context.uc_mcontext.gregs[REG_RIP]);
}

// `syscall` leaves the address of the next instruction in rcx.
struct InterruptedCall {
  bool has_returned() const { return at(REG_RCX) == at(REG_RIP); }
  long result() const { return at(REG_RAX); }

  bool will_restart() const { return at(REG_RCX) == at(REG_RIP) + 2; }
  long number() const { return at(REG_RAX); }
  long second_argument() const { return at(REG_RSI); }
  void end_with(long result) const {
    at(REG_RAX) = result;
    at(REG_RIP) += 2;
  }

  greg_t& at(int index) const { return context.uc_mcontext.gregs[index]; }
  ucontext_t& context;
};

// These instructions change nothing on a real CPU. Valgrind takes them for a request.
inline bool is_under_valgrind() {
  const uint64_t request[6] = {0x1001};
  uint64_t answer = 0;
  asm volatile("rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi; xchg %%rbx, %%rbx"
               : "+d"(answer)
               : "a"(request)
               : "cc", "memory");
  return answer != 0;
}

struct TrappedCall {
  // The code in which glibc calls rt_sigreturn, for an action that the kernel has given back.
  static std::span<const char> signal_return(const struct sigaction& action) {
    return {reinterpret_cast<const char*>(action.sa_restorer), 16};
  }

  std::array<long, 6> arguments() const {
    const greg_t* const registers = context.uc_mcontext.gregs;
    return {registers[REG_RDI], registers[REG_RSI], registers[REG_RDX],
            registers[REG_R10], registers[REG_R8],  registers[REG_R9]};
  }
  void set_result(long result) const { context.uc_mcontext.gregs[REG_RAX] = result; }

  ucontext_t& context;
};

}  // namespace hugeslab::os::arch
