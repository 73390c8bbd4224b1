// Wrappers of libc's functions, for the shared libraries only: in a static link they would take the
// place of the functions that they wrap.
#undef _FILE_OFFSET_BITS  // it renames aio_suspend

#include <aio.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "api/resume.hpp"
#include "fork/handlers.hpp"
#include "fork/handover.hpp"

using namespace hugeslab;

namespace {

constinit os::Next<pid_t()> next_fork("_Fork");
constinit os::Next<int(pthread_mutex_t*, const pthread_mutexattr_t*)> next_mutex_init(
    "pthread_mutex_init");
constinit os::Next<int(sem_t*, clockid_t, const timespec*)> next_sem_clockwait("sem_clockwait");
constinit os::Next<int(const aiocb* const*, int, const timespec*)> next_aio_suspend("aio_suspend");

// They are called from signal handlers, and under all sorts of locks, which must not come before
// the loader's.
[[gnu::constructor]] void look_up_early() {
  os::look_up(next_fork, next_mutex_init, next_sem_clockwait, next_aio_suspend);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Runs no handlers, but its child may read the heap.
pid_t _Fork() noexcept { return fork::fork_without_handlers(next_fork.get()); }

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
