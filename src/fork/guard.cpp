#include "fork/guard.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "fork/grant.hpp"
#include "fork/handlers.hpp"
#include "os/host.hpp"
#include "os/log.hpp"
#include "os/userfault.hpp"

namespace hugeslab::fork {
namespace {

constinit Guard guards[kMaxArenas];  // in the order of arenas()

// A server's first fork may be hours away, so what it will lack is said now.
void secure_userfaultfd(const Arena& arena) {
  if (const auto obstacle = os::exact_fork_obstacle()) {
    return os::log("fork will fail whenever this process has threads: %s. %s",
                   obstacle->cause.c_str(), obstacle->fix.c_str());
  }
  std::string fix = std::string(how_to_get_userfaultfd(arena)) + kOrCopy;
  try {
    renew_grant(arena);
  } catch (const Error& error) {
    fix = std::string("The grant failed: ") + error.what();
  }
  if (granted_device() >= 0 || os::Userfault::is_permitted()) return;
  os::log(
      "fork will fail whenever this process has threads: an exact copy of arena \"%s\" needs "
      "userfaultfd. %s",
      arena.choice->settings.name.c_str(), fix.c_str());
}

}  // namespace

Guard& guard_of(const Arena& arena) {
  const auto open = arenas();
  return guards[std::ranges::find(open, &arena) - open.begin()];
}

// MADV_DONTFORK keeps even a raw clone out of its parent's heap. Our madvise() ignores it.
void keep_from_children(const Arena& arena, const lease::Instance& instance) {
  const config::Arena& settings = arena.choice->settings;
  for (const heap::NodeMemory& part : arena.parts()) {
    if (syscall(SYS_madvise, part.arena.data(), part.arena.size(), MADV_DONTFORK) != 0) {
      throw_errno("can't keep the huge pages of arena \"" + settings.name + "\" from children");
    }
  }
  if (settings.threaded_fork != config::ThreadedFork::kExact) return;
  char* const view = instance.map(arena.ranges.plan(), PROT_NONE);
  if (view == nullptr) {
    throw Error("no address space to map arena \"" + settings.name +
                    "\" twice, as threaded_fork = \"exact\" does. Raise RLIMIT_AS (ulimit -v, "
                    "LimitAS=), or make the arena smaller.",
                ENOMEM);
  }
  madvise(view, arena.bytes(), MADV_DONTDUMP);
  guard_of(arena).view = view;
}

void guard(const Arena& arena, const lease::Instance& instance) {
  register_handlers();
  if (!instance.file) return;
  if (arena.choice->settings.threaded_fork == config::ThreadedFork::kExact) {
    secure_userfaultfd(arena);
  }
  keep_from_children(arena, instance);
}

}  // namespace hugeslab::fork
