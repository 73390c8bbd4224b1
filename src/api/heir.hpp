// An *heir* is a child that may turn out to be the server: it has left its holder's session, or it
// runs its holder's program. It has a heap of the arena's shape in ordinary memory, and when its
// holder has ended, it moves that onto the arena's pages. docs/operations.md has the rules.
//
// It has no thread or signal to learn of that by, so it looks now and then, from malloc's slow
// path. libc's waits send it there, in case it would never come by itself.
#pragma once

#include <atomic>
#include <cstdint>

namespace hugeslab::api {

// Makes this process one, if it has such a heap. So are the children that it forks meanwhile, in
// case it ends first, as between the two forks of a daemon.
void become_heir();

// When to look again. Zero in a process that is no heir.
[[gnu::visibility("hidden")]] extern constinit std::atomic<int64_t> next_look_ns;

[[gnu::cold]] void look_for_holder();
[[gnu::cold]] void divert_to_look() noexcept;

// Only where the calling thread is outside the heap. Leaves errno alone.
inline void inherit_if_due() {
  if (next_look_ns.load(std::memory_order_relaxed) != 0) [[unlikely]]
    look_for_holder();
}

// Async-signal-safe, so it only has the next malloc take the slow path.
inline void remind_heir() {
  if (next_look_ns.load(std::memory_order_relaxed) != 0) [[unlikely]]
    divert_to_look();
}

}  // namespace hugeslab::api
