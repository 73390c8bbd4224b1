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

// A server's first fork may be hours away, so what it will lack is said now. It may yet get a
// userfaultfd, though not another kernel.
bool may_hand_over(const Arena& arena) {
  if (arena.choice->settings.threaded_fork != config::ThreadedFork::kExact) return false;
  const auto obstacle = arena.page_size == kHugePage
                            ? os::exact_fork_obstacle()
                            : os::Obstacle{"a thread would wait for a whole page of 1 GiB",
                                           R"(Set threaded_fork = "copy".)"};
  if (obstacle) {
    say_once_that_forks_pause(arena, (obstacle->cause + ". " + obstacle->fix).c_str());
    return false;
  }
  try {
    renew_grant(arena);
    if (granted_device() < 0 && !os::Userfault::is_permitted()) {
      say_once_that_forks_pause(arena, lack_of_userfaultfd(arena));
    }
  } catch (const Error& error) {
    if (!os::Userfault::is_permitted()) say_once_that_forks_pause(arena, error.what());
  }
  return true;
}

}  // namespace

Guard& guard_of(const Arena& arena) {
  const auto open = arenas();
  return guards[std::ranges::find(open, &arena) - open.begin()];
}

// MADV_DONTFORK keeps even a raw clone out of its parent's heap.
void keep_from_children(const Arena& arena, const lease::Instance& instance, bool with_view) {
  const config::Arena& settings = arena.choice->settings;
  for (const heap::NodeMemory& part : arena.parts()) {
    if (syscall(SYS_madvise, part.arena.data(), part.arena.size(), MADV_DONTFORK) != 0) {
      throw_errno("can't keep the huge pages of arena \"" + settings.name + "\" from children");
    }
  }
  guard_of(arena).view = nullptr;
  if (!with_view) return;
  char* const view = instance.map(arena.ranges.plan(), PROT_NONE);
  if (view == nullptr) {
    return say_once_that_forks_pause(
        arena, "there is no address space to map it twice. Raise RLIMIT_AS (ulimit -v, LimitAS=).");
  }
  madvise(view, arena.bytes(), MADV_DONTDUMP);
  guard_of(arena).view = view;
}

void guard(const Arena& arena, const lease::Instance& instance) {
  register_handlers();
  guard_of(arena).has_said_that_forks_pause = false;  // of an arena that then failed to open
  if (instance.file) keep_from_children(arena, instance, may_hand_over(arena));
}

void say_once_that_forks_pause(const Arena& arena, const char* why) {
  if (guard_of(arena).has_said_that_forks_pause.exchange(true)) return;
  os::log("arena \"%s\" asks for userfaultfd, but a fork will pause the other threads instead: %s",
          arena.choice->settings.name.c_str(), why);
}

}  // namespace hugeslab::fork
