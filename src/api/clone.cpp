// glibc's clone(), which runs no atfork handlers and gives its child no rseq area.
#include <sched.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <cstdarg>

#include "fork/attempt.hpp"
#include "fork/handlers.hpp"
#include "fork/sharing.hpp"
#include "os/log.hpp"
#include "os/next.hpp"
#include "process/arenas.hpp"
#include "process/backing.hpp"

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
  const bool was_registered = fork::begin_sharing();
  const int pid = clone.pass_on();
  const bool is_gone = pid < 0 || (clone.flags & CLONE_VFORK) != 0;
  fork::end_sharing(was_registered && is_gone);
  if (static constinit std::atomic<bool> logged;
      was_registered && !is_gone && !logged.exchange(true)) {
    os::log(
        "a child of clone shares its parent's thread-local storage, so that thread, and those "
        "that it starts, allocate without fronts and more slowly. Add CLONE_VFORK, or clone from "
        "a thread that does nothing else.");
  }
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

// The kernel would act on these before the child has a heap.
const char* obstacle_to(const Clone& clone) {
  if ((clone.flags & CLONE_SETTLS) != 0) return "has thread-local storage of its own";
  if ((clone.flags & CLONE_CHILD_SETTID) != 0 && process::pool_arena_of(clone.child_tid)) {
    return "has its thread id stored in the heap";
  }
  return nullptr;
}

int copy_pool_pages(const Clone& clone) {
  if (const char* const obstacle = obstacle_to(clone)) {
    os::log(
        "clone refused: a child that %s can't be given a copy of the arena. Use fork, or backing "
        "= \"thp\".",
        obstacle);
    fork::count_refusal();
    errno = ENOMEM;
    return -1;
  }
  // Architectures differ in which of the last two is the thread id, and the other is not used.
  const auto child_tid = reinterpret_cast<long>(clone.child_tid);
  const pid_t pid = fork::fork_without_handlers(
      {{static_cast<unsigned>(clone.flags), 0, reinterpret_cast<long>(clone.parent_tid), child_tid,
        child_tid}});
  if (pid == 0) run_on_its_stack(clone);
  return pid;
}

int route(const Clone& clone) {
  if (clone.function == nullptr || clone.stack == nullptr) return clone.pass_on();  // EINVAL
  if ((clone.flags & (CLONE_VM | CLONE_THREAD | CLONE_VFORK)) == CLONE_VM) fork::has_lodger = true;
  if ((clone.flags & (CLONE_VM | CLONE_SETTLS)) == CLONE_VM) return share_memory(clone);
  // An heir may move onto the pool at any moment, but not during a fork. So this is read first.
  const bool may_move = process::may_inherit(process::malloc_arena) && !obstacle_to(clone);
  // On a shared arena too, which the child has to join.
  const bool on_pool = std::ranges::any_of(process::arenas(), &process::Arena::is_hugetlb);
  if ((clone.flags & CLONE_VM) == 0 && (may_move || on_pool)) return copy_pool_pages(clone);
  return clone.pass_on();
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
