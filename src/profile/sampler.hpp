// The heap profiler's side in the process: which blocks are sampled, and what each stands for.
// There is one profile, for all arenas.
//
// Only start() takes a lock, allocates or enters the kernel. api/sampling.hpp ties it to the heaps.
#pragma once

#include "profile/tables.hpp"

namespace hugeslab::profile {

namespace detail {

// A thread's own, so that counting needs no atomic.
struct Countdown {
  uint64_t bytes;     // before the next pick
  uint64_t interval;  // that those were drawn for; zero before the thread's first draw
  uint64_t random;
};

[[gnu::tls_model("initial-exec"),
  gnu::visibility("hidden")]] extern constinit thread_local Countdown countdown;
[[gnu::visibility("hidden")]] extern constinit Tables tables;
[[gnu::visibility("hidden")]] extern constinit std::atomic<bool> started;

// A block of no bytes can leak too.
constexpr size_t bytes_at_stake(size_t size) { return size | 1; }

}  // namespace detail

// Sizes the tables for a heap of `arena_bytes`. A later call does nothing. Throws Error.
void start(size_t interval, size_t arena_bytes, bool populate);

inline bool is_on() { return detail::started.load(std::memory_order_acquire); }

// Calls `attempt` unless the request is due for a sample, and counts the request if that returns
// true. With the profiler off, every request is due.
[[gnu::always_inline]] inline bool try_unsampled(size_t size, auto attempt) {
  uint64_t left = 0;
  if (__builtin_sub_overflow(detail::countdown.bytes, detail::bytes_at_stake(size), &left) ||
      !attempt()) [[unlikely]]
    return false;
  detail::countdown.bytes = left;
  return true;
}

// These need is_on().

// Counts a new block that try_unsampled() has not. True if it was sampled.
bool count(const void* block, size_t size);

// Call it before the block is released, since its address may be sampled again at once.
inline void forget(const void* block) { detail::tables.remove(block); }
// For a block that keeps its room. Its chance was that of its first size, so its weight stays.
inline void resize(const void* block, size_t size) { detail::tables.resize(block, size); }

inline bool may_have_sample_in_tile_of(const void* block) {
  return detail::tables.filter().may_hold_tile_of(block);
}

inline const Tables& tables() { return detail::tables; }
inline const Header& header() { return detail::tables.header; }

// A pause takes no new samples, and still follows the old ones. Returns the earlier state.
bool set_paused(bool paused);
// Starts over. Each other thread changes to the interval at its next sample.
void reset(size_t interval);

}  // namespace hugeslab::profile
