// Wrappers of libc's functions, for the shared libraries only: in a static link they would take the
// place of the functions that they wrap.
#undef _FILE_OFFSET_BITS  // it renames aio_suspend

#include <aio.h>
#include <linux/sched.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdarg>

#include "api/resume.hpp"
#include "fork/handlers.hpp"
#include "fork/handover.hpp"
#include "os/own_call.hpp"

using namespace hugeslab;

namespace {

constinit os::Next<pid_t()> next_fork("_Fork");
constinit os::Next<long(long, ...) noexcept> next_syscall("syscall");
constinit os::Next<int(pthread_mutex_t*, const pthread_mutexattr_t*)> next_mutex_init(
    "pthread_mutex_init");
constinit os::Next<int(sem_t*, clockid_t, const timespec*)> next_sem_clockwait("sem_clockwait");
constinit os::Next<int(const aiocb* const*, int, const timespec*)> next_aio_suspend("aio_suspend");

// They are called from signal handlers, and under all sorts of locks, which must not come before
// the loader's.
[[gnu::constructor]] void look_up_early() {
  os::look_up(next_fork, next_syscall, next_mutex_init, next_sem_clockwait, next_aio_suspend);
}

#ifdef SYS_fork
constexpr long kSysFork = SYS_fork;
#else
constexpr long kSysFork = SYS_clone;
#endif

using Arguments = std::array<long, 6>;

long pass_on(long number, const Arguments& each) noexcept {
  return next_syscall.get()(number, each[0], each[1], each[2], each[3], each[4], each[5]);
}

// These two are out of line, since a cancellation may have to unwind through syscall().

// The kernel would leave the bytes of pool pages as they are.
[[gnu::noinline]] long advise(const Arguments& each) noexcept {
  auto* const start = std::bit_cast<void*>(each[0]);
  const auto advice = static_cast<int>(each[2]);
  const bool clears = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED;
  return clears && !os::is_in_own_call && process::pool_arena_of(start) != nullptr
             ? madvise(start, each[1], advice)
             : pass_on(SYS_madvise, each);
}

[[gnu::noinline]] long make_child(long number, const Arguments& each) noexcept {
  const bool is_clone = number == SYS_clone, is_clone3 = number == SYS_clone3;
  // Libraries try clone3 without arguments, to see whether it is there.
  if (os::is_in_own_call || (is_clone3 && each[0] == 0)) return pass_on(number, each);
  const long flags = is_clone3  ? static_cast<long>(std::bit_cast<clone_args*>(each[0])->flags)
                     : is_clone ? static_cast<unsigned>(each[0])
                                : SIGCHLD;
  if ((flags & CLONE_VM) != 0 || (is_clone && each[1] != 0)) return pass_on(number, each);
  if (fork::begin_bare_fork()) {
    const long pid = pass_on(number, each);
    fork::end_bare_fork(pid == 0);
    return pid;
  }
  if (!is_clone3) return fork::fork_without_handlers({{flags, 0, each[2], each[3], each[4]}});
  errno = ENOSYS;  // as under many a sandbox, so its callers go on to clone
  return -1;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Runs no handlers, but its child may read the heap.
pid_t _Fork() noexcept { return fork::fork_without_handlers(next_fork.get()); }

// Like glibc's, it reads six arguments whether or not they were passed.
long syscall(long number, ...) noexcept {
  Arguments each;
  va_list rest;
  va_start(rest, number);
  for (long& argument : each) argument = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_clone || number == SYS_clone3 || number == kSysFork) [[unlikely]]
    return make_child(number, each);
  return number == SYS_madvise ? advise(each) : pass_on(number, each);
}

int pthread_mutex_init(pthread_mutex_t* mutex, const pthread_mutexattr_t* attributes) noexcept {
  int protocol = PTHREAD_PRIO_NONE;
  if (attributes != nullptr) pthread_mutexattr_getprotocol(attributes, &protocol);
  if (protocol == PTHREAD_PRIO_INHERIT) fork::note_priority_mutex(mutex);
  return next_mutex_init.get()(mutex, attributes);
}

int sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* until) {
  return api::resumed([&] { return next_sem_clockwait.get()(semaphore, clock, until); });
}

int aio_suspend(const aiocb* const* requests, int count, const timespec* time) {
  return api::resumed_for(
      time, [&](const timespec* left) { return next_aio_suspend.get()(requests, count, left); });
}

// The same function, under the name that -D_FILE_OFFSET_BITS=64 gives it.
int aio_suspend64(const aiocb64* const* requests, int count, const timespec* time) {
  return aio_suspend(reinterpret_cast<const aiocb* const*>(requests), count, time);
}
}
#pragma GCC visibility pop
