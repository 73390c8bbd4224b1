#include "process/trouble.hpp"

#include "process/arenas.hpp"
#include "profile/dump.hpp"
#include "profile/sampler.hpp"

namespace hugeslab::process {
namespace {

void log_growth(const Arena& arena, size_t request_bytes) {
  const config::Arena& settings = arena.choice->settings;
  os::log(
      "%s: arena \"%s\" (%zu MiB) had no room for %zu bytes and has grown, which takes system "
      "calls and page faults. Raise its size. `hugeslab status %d` counts further growth.",
      settings.where.c_str(), settings.name.c_str(), arena.bytes() / MiB, request_bytes, getpid());
}

void log_failure(const Arena& arena, size_t request_bytes) {
  const config::Arena& settings = arena.choice->settings;
  os::log(
      "%s: arena \"%s\" (%zu MiB) had no room for %zu bytes, so the allocation failed. %s "
      "`hugeslab status %d` counts further failures.",
      settings.where.c_str(), settings.name.c_str(), arena.bytes() / MiB, request_bytes,
      settings.when_full == config::WhenFull::kFail
          ? "Raise its size, or set when_full = \"grow\"."
          : "It could not grow: raise the process's limits on memory.",
      getpid());
}

}  // namespace

void log_trouble(const heap::Events& events, const heap::Event& event, size_t request_bytes) {
  const bool grew = &event == &events.growths;
  for (const Arena* arena : arenas()) {
    if (&arena->heap.events != &events) continue;
    const Choice& choice = *arena->choice;
    if (grew && (choice.lazy || arena->is_child)) return;  // these are meant to grow
    if (!choice.plain_will_do) (grew ? log_growth : log_failure)(*arena, request_bytes);
    if (profile::is_on()) {
      profile::log_top_sites(grew ? "the first growth" : "the first failed allocation");
    }
  }
}

}  // namespace hugeslab::process
