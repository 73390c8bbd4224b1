// A vfork child runs on its parent thread's memory, rseq area included, but the kernel neither
// updates that area nor aborts sections for it. If it calls malloc, as older JVMs do, it would
// race with other threads for a front. So the thread is unregistered while the child runs, and
// the child's calls go straight to the slabs.
#include <sys/syscall.h>
#include <sys/types.h>

#include <cerrno>

#include "os/rseq.hpp"

#ifdef HUGESLAB_RSEQ

extern "C" {

[[gnu::used]] bool before_vfork() {
  const int saved_errno = errno;
  const bool suspended = __rseq_size != 0 && hugeslab::os::set_rseq_registered(false);
  errno = saved_errno;
  return suspended;
}

[[gnu::used]] pid_t after_vfork(long result, bool suspended) {
  if (suspended) hugeslab::os::set_rseq_registered(true);
  if (result >= 0) return static_cast<pid_t>(result);
  errno = static_cast<int>(-result);
  return -1;
}
}

// The child overwrites the stack below the caller's frame, so registers carry all that the
// parent needs afterwards.
static_assert(SYS_vfork == 58);
asm(R"(
  .pushsection .text
  .globl vfork
  .type vfork, @function
vfork:
  .cfi_startproc
  push %rax
  .cfi_adjust_cfa_offset 8
  call before_vfork
  movzbl %al, %esi
  pop %rdx
  .cfi_adjust_cfa_offset -8
  pop %rdx
  .cfi_adjust_cfa_offset -8
  .cfi_register %rip, %rdx
  mov $58, %eax
  syscall
  push %rdx
  .cfi_adjust_cfa_offset 8
  .cfi_restore %rip
  mov %rax, %rdi
  test %rax, %rax
  jnz after_vfork
  ret
  .cfi_endproc
  .size vfork, . - vfork
  .popsection
)");

#endif
