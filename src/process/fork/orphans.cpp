#include "process/fork/orphans.hpp"

#include <sys/shm.h>

#include "os/log.hpp"
#include "process/arenas.hpp"

namespace hugeslab::process {
namespace {

// The kernel counts the processes that have a System V segment attached. Fork adds one and exec or
// exit takes it away, down to the last grandchild, and no descriptor is needed to ask.
std::atomic<int> segment = -1;
std::atomic<pid_t> holder;

const Arena* arena_left_behind() {
  for (const Arena* arena : arenas()) {
    if (arena->is_hugetlb() && arena->choice->settings.children == config::Children::kPrivate) {
      return arena;
    }
  }
  return nullptr;
}

[[gnu::destructor]] void on_exit() { warn_of_orphans(); }

}  // namespace

void keep_count_of_children() {
  if (holder != 0 || arena_left_behind() == nullptr) return;
  holder = getpid();
  const int id = shmget(IPC_PRIVATE, 1, 0444);  // it stays readable after setuid()
  if (id < 0) return;
  shmat(id, nullptr, SHM_RDONLY);
  shmctl(id, IPC_RMID, nullptr);  // it goes with the last process
  segment = id;
}

void warn_of_orphans() {
  shmid_ds facts = {};
  if (segment >= 0 && holder == getpid() && shmctl(segment.exchange(-1), IPC_STAT, &facts) == 0 &&
      facts.shm_nattch > 1) {
    warn_of_daemonizing();
  }
}

void warn_of_daemonizing() {
  const Arena* const arena = arena_left_behind();
  if (arena == nullptr) return;
  os::log(
      "this process exits and gives up arena \"%s\", while its child goes on with a copy in "
      "ordinary memory. If that is the server, keep it in the foreground, or set children = "
      "\"lease\" and add an instance.",
      arena->choice->settings.name.c_str());
}

}  // namespace hugeslab::process
