// Wrappers of libc's functions, for the shared libraries only: in a static link they would take the
// place of the functions that they wrap.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "process/fork.hpp"
#include "process/fork/orphans.hpp"

namespace process = hugeslab::process;

namespace {

template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  Function* get() {
    if (function_ == nullptr) function_ = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return function_;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_ = nullptr;
};

using Handler = void();
constinit Next<int(Handler*, Handler*, Handler*, void*)> next_register_atfork("__register_atfork");
constinit Next<pid_t()> next_fork("_Fork");
constinit Next<int(int, int)> next_daemon("daemon");
constinit Next<int(pthread_mutex_t*, const pthread_mutexattr_t*)> next_mutex_init(
    "pthread_mutex_init");
constinit Next<void(int)> next_exit("_exit");

// Two are called from signal handlers, where dlsym() can't be. The third is called under all sorts
// of locks, which must not come before the loader's.
[[gnu::constructor]] void look_up_early() {
  next_fork.get();
  next_exit.get();
  next_mutex_init.get();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// What pthread_atfork() calls. The first to register runs last before the fork and first after it,
// and other libraries' constructors run before ours.
int __register_atfork(Handler* prepare, Handler* parent, Handler* child, void* object) {
  process::guard_forks();
  return next_register_atfork.get()(prepare, parent, child, object);
}

// Runs no handlers, but its child may read the heap.
pid_t _Fork() noexcept { return process::fork_without_handlers(next_fork.get()); }

int pthread_mutex_init(pthread_mutex_t* mutex, const pthread_mutexattr_t* attributes) noexcept {
  int protocol = PTHREAD_PRIO_NONE;
  if (attributes != nullptr) pthread_mutexattr_getprotocol(attributes, &protocol);
  if (protocol == PTHREAD_PRIO_INHERIT) process::note_priority_mutex(mutex);
  return next_mutex_init.get()(mutex, attributes);
}

// Its parent leaves through libc's internal _exit().
int daemon(int keep_directory, int keep_streams) noexcept {
  process::warn_of_daemonizing();
  return next_daemon.get()(keep_directory, keep_streams);
}

void _exit(int status) {
  process::warn_of_orphans();
  next_exit.get()(status);
  __builtin_unreachable();
}
}
#pragma GCC visibility pop
