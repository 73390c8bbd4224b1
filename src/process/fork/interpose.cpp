// Wrappers of libc's functions, for the shared libraries only: in a static link they would take the
// place of the functions that they wrap.
#include <dlfcn.h>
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
constinit Next<void(int)> next_exit("_exit");

// These two are called from signal handlers, where dlsym() can't be.
[[gnu::constructor]] void look_up_early() {
  next_fork.get();
  next_exit.get();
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
pid_t _Fork() noexcept {
  auto* const fork = next_fork.get();
  process::before_fork();
  const pid_t pid = fork();
  if (pid == 0) {
    process::after_fork_in_child();
  } else {
    process::after_fork_in_parent();
  }
  return pid;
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
