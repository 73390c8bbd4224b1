// glibc's clone(), which runs no atfork handlers and gives its child no rseq area.
#include <sched.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>

#include "fork/handlers.hpp"
#include "os/log.hpp"
#include "os/next.hpp"
#include "threads/sharing.hpp"

extern "C" int __clone(int (*function)(void*), void* stack, int flags, void* argument, ...);

namespace hugeslab::api {
namespace {

constinit os::Next<decltype(__clone)> next_clone("clone", __clone);

[[gnu::constructor]] void look_up_early() { next_clone.look_up(); }

struct Clone {
  int (*function)(void*);
  void* stack;
  int flags;
  void* argument;
  pid_t* parent_tid;
  void* tls;
  pid_t* child_tid;

  int pass_on() const {
    return next_clone.get()(function, stack, flags, argument, parent_tid, tls, child_tid);
  }
};

// The child has this thread's rseq area, and must stay out of the fronts as that of vfork does.
// Without CLONE_VFORK nothing tells when it is gone, so the thread stays out for good.
int share_memory(const Clone& clone) {
  const bool was_registered = threads::begin_sharing();
  const int pid = clone.pass_on();
  const bool is_gone = pid < 0 || (clone.flags & CLONE_VFORK) != 0;
  threads::end_sharing(was_registered && is_gone);
  if (static constinit std::atomic<bool> logged;
      was_registered && !is_gone && !logged.exchange(true)) {
    os::log(
        "a child of clone shares its parent's thread-local storage, so that thread, and those "
        "that it starts, allocate without fronts and more slowly. Add CLONE_VFORK, or clone from "
        "a thread that does nothing else.");
  }
  return pid;
}

// The kernel clears the word when the child exits or calls exec, unless the program wants that
// service for itself.
int make_lodger(Clone clone) {
  std::atomic<pid_t>* const word = threads::admit_lodger();
  if (word == nullptr) {
    os::log("clone refused: 1024 children share this process's memory. Make them threads.");
    errno = EAGAIN;
    return -1;
  }
  if ((clone.flags & (CLONE_CHILD_CLEARTID | CLONE_CHILD_SETTID)) == 0) {
    clone.flags |= CLONE_CHILD_CLEARTID;
    clone.child_tid = reinterpret_cast<pid_t*>(word);
  }
  pid_t coming = *word;
  const int pid = (clone.flags & CLONE_SETTLS) != 0 ? clone.pass_on() : share_memory(clone);
  word->compare_exchange_strong(coming, std::max(pid, 0));
  return pid;
}

// The stack may be a block of the heap, so the child moves to it only once it has its copy.
[[noreturn]] void run_on_its_stack(const Clone& clone) {
  static const Clone* running;  // this process has one thread
  running = &clone;
  constexpr size_t kTop = 256;  // all that makecontext() needs to know of
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {static_cast<char*>(clone.stack) - kTop, 0, kTop};
  context.uc_link = nullptr;
  makecontext(&context, +[] { syscall(SYS_exit, running->function(running->argument)); }, 0);
  setcontext(&context);
  __builtin_trap();
}

int copy_pool_pages(const Clone& clone) {
  // Architectures differ in which of the last two is the thread id, and the other is not used.
  const auto child_tid = reinterpret_cast<long>(clone.child_tid);
  const pid_t pid = fork::fork_without_handlers(
      {{static_cast<unsigned>(clone.flags), 0, reinterpret_cast<long>(clone.parent_tid), child_tid,
        child_tid}});
  if (pid == 0) run_on_its_stack(clone);
  return pid;
}

int leave_to_kernel(const Clone& clone) {
  Clone with_prologue = clone;
  with_prologue.argument = const_cast<Clone*>(&clone);
  with_prologue.function = [](void* original) {
    const Clone clone = *static_cast<Clone*>(original);
    fork::end_bare_fork(true);
    return clone.function(clone.argument);
  };
  const int pid = with_prologue.pass_on();
  fork::end_bare_fork(false);
  return pid;
}

int route(const Clone& clone) {
  if (clone.function == nullptr || clone.stack == nullptr) return clone.pass_on();  // EINVAL
  if ((clone.flags & CLONE_VM) == 0) {
    return fork::begin_bare_fork() ? leave_to_kernel(clone) : copy_pool_pages(clone);
  }
  const bool has_own_tls = (clone.flags & CLONE_SETTLS) != 0;
  if ((clone.flags & CLONE_THREAD) != 0) return has_own_tls ? clone.pass_on() : share_memory(clone);
  return (clone.flags & CLONE_VFORK) != 0 && !has_own_tls ? share_memory(clone)
                                                          : make_lodger(clone);
}

}  // namespace
}  // namespace hugeslab::api

// Like glibc's, it reads the last three arguments whether or not they were passed.
extern "C" [[gnu::weak, gnu::visibility("default")]] int clone(int (*function)(void*), void* stack,
                                                               int flags, void* argument,
                                                               ...) noexcept {
  va_list rest;
  va_start(rest, argument);
  auto* const parent_tid = va_arg(rest, pid_t*);
  void* const tls = va_arg(rest, void*);
  auto* const child_tid = va_arg(rest, pid_t*);
  va_end(rest);
  return hugeslab::api::route({function, stack, flags, argument, parent_tid, tls, child_tid});
}
