#include "process/trouble.hpp"

#include <cerrno>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "process/arenas.hpp"
#include "profile/dump.hpp"
#include "profile/exported.hpp"
#include "profile/sampler.hpp"
#include "profile/unwind.hpp"

namespace hugeslab::process {
namespace {

void log_growth(const Arena& arena, size_t request_bytes) {
  const config::Arena& settings = arena.choice->settings;
  os::log(
      "%s: arena \"%s\" (%zu MiB) had no room for %zu bytes and has grown, which takes system "
      "calls and page faults. Raise its size. `hugeslab status` counts further growth.",
      settings.where.c_str(), settings.name.c_str(), arena.bytes() / MiB, request_bytes);
}

void log_failure(const Arena& arena, size_t request_bytes) {
  const config::Arena& settings = arena.choice->settings;
  os::log(
      "%s: arena \"%s\" (%zu MiB) had no room for %zu bytes, so the allocation failed. %s "
      "`hugeslab status %d` counts further failures.",
      settings.where.c_str(), settings.name.c_str(), arena.bytes() / MiB, request_bytes,
      settings.shared ? "Raise its size."
      : settings.when_full == config::WhenFull::kFail
          ? "Raise its size, or set when_full = \"grow\"."
          : "It could not grow: raise the process's limits on memory.",
      getpid());
}

void log_stack() {
  if (!profile::prepare_unwinding(false)) return os::log("  (a call stack needs glibc 2.35)");
  uintptr_t frames[64];
  for (size_t depth = 0;
       const uintptr_t frame : std::span(frames, profile::unwind(frames, std::size(frames)))) {
    const profile::Place place = profile::place_of(frame - 1);
    os::log("  #%zu %s(%s+0x%" PRIxPTR ")", depth++, place.function, place.file, place.offset);
  }
}

enum class Trouble { kGrowth, kSpill, kFailure };

void log_sites(Trouble trouble) {
  if (!profile::is_on() || trouble == Trouble::kSpill) return;
  profile::log_top_sites(trouble == Trouble::kGrowth ? "the first growth"
                                                     : "the first failed allocation");
}

void on_strict_arena(const Arena& arena, Trouble trouble, size_t request_bytes) {
  // Small pages, on whichever node, and meant to grow.
  if (arena.choice->lazy && trouble != Trouble::kFailure) {
    if (!arena.choice->for_child || trouble != Trouble::kGrowth) return;
    return os::log(
        "strict mode lets %s grow, since it is a child with no arena of its own. If it is the "
        "server, start it with exec, or set children = \"lease\".",
        program_invocation_short_name);
  }
  static constexpr const char* kOutcomes[] = {
      "and has grown. Raise its size",
      "on the thread's node, and spilled. Raise its size, or add that CPU to its cores",
      "and the allocation failed. Raise its size"};
  const config::Arena& settings = arena.choice->settings;
  log_sites(trouble);
  end_strictly("%s: arena \"%s\" (%zu MiB) had no room for %zu bytes %s.", settings.where.c_str(),
               settings.name.c_str(), arena.bytes() / MiB, request_bytes,
               kOutcomes[static_cast<int>(trouble)]);
}

void on_lenient_arena(const Arena& arena, Trouble trouble, size_t request_bytes) {
  const bool grew = trouble == Trouble::kGrowth;
  if (trouble == Trouble::kSpill) return;
  if (grew && (arena.choice->lazy || arena.is_child)) return;  // these are meant to grow
  if (!arena.choice->plain_will_do) (grew ? log_growth : log_failure)(arena, request_bytes);
  log_sites(trouble);
}

}  // namespace

void log_trouble(const heap::Events& events, const heap::Event& event, size_t request_bytes) {
  const Trouble trouble = &event == &events.growths    ? Trouble::kGrowth
                          : &event == &events.failures ? Trouble::kFailure
                                                       : Trouble::kSpill;
  for (const Arena* arena : arenas()) {
    if (&arena->heap.events != &events) continue;
    (arena->choice->settings.strict ? on_strict_arena : on_lenient_arena)(*arena, trouble,
                                                                          request_bytes);
  }
}

void end_strictly(const char* format, ...) {
  char cause[900];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  os::log("strict mode ends this process: %s", cause);
  log_stack();
  std::abort();
}

}  // namespace hugeslab::process
