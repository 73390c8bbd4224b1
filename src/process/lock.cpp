#include "process/lock.hpp"

#include <alloca.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "os/error.hpp"
#include "os/log.hpp"

namespace hugeslab::process {
namespace {

constexpr size_t kMostStackBytes = 8 * MiB;  // the usual limit
constexpr size_t kSpareStackBytes = 64 * KiB;

constexpr char kAllowLocking[] =
    "Run `ulimit -l unlimited`, or set `LimitMEMLOCK=infinity` in the unit, or give Docker "
    "`--ulimit memlock=-1`.";

// The main thread's stack is mapped only as far as it has been used.
[[gnu::noinline]] void extend_stack() {
  pthread_attr_t attributes;
  if (gettid() != getpid() || pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  const size_t left = static_cast<char*>(__builtin_frame_address(0)) - static_cast<char*>(lowest);
  if (left <= kSpareStackBytes || left > size) return;  // or this is a coroutine's stack
  *static_cast<volatile char*>(alloca(std::min(left - kSpareStackBytes, kMostStackBytes))) = 0;
}

// Under a finite limit, a later mmap, thread or growth would fail for no reason that the program
// could see. So there must be none, or CAP_IPC_LOCK, without which a limit of zero is refused.
bool lock_all() {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) == 0) return mlockall(MCL_CURRENT | MCL_FUTURE) == 0;
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return false;
  const rlimit none = {0, limit.rlim_max};
  if (limit.rlim_cur != RLIM_INFINITY && setrlimit(RLIMIT_MEMLOCK, &none) != 0) return false;
  const int code = mlockall(MCL_CURRENT | MCL_FUTURE) == 0 ? 0 : errno;
  setrlimit(RLIMIT_MEMLOCK, &limit);
  errno = code;
  return code == 0;
}

}  // namespace

void lock_again() {
  const int saved_errno = errno;
  if (!lock_all()) os::log("lock_process can't lock this child: %m. %s", kAllowLocking);
  errno = saved_errno;
}

void lock_process(const config::Arena& settings) {
  extend_stack();
  if (!lock_all()) {
    const int code = errno;
    throw Error(settings.where + ": arena \"" + settings.name +
                    "\" has lock_process = true, and this process may not lock memory without "
                    "limit (mlockall: " +
                    std::strerror(code) + "). " + kAllowLocking,
                code);
  }
  if (rlimit limit = {};
      geteuid() == 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    os::log("under lock_process, this process can map no more memory if it gives up root. %s",
            kAllowLocking);
  }
  // To renew the locks copies every private page, which only a worker is worth.
  static bool locks_children = false;
  if (settings.children == config::Children::kLease && !std::exchange(locks_children, true)) {
    pthread_atfork(nullptr, nullptr, lock_again);
  }
}

}  // namespace hugeslab::process
