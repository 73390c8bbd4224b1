// The heap profiler's side in the process: which blocks are sampled, and what each stands for.
// There is one profile, for all arenas.
//
// Only start() and obey() enter the kernel. api/sampling.hpp ties it to the heaps.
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
[[gnu::visibility("hidden")]] extern constinit std::atomic<bool> has_tables;

// A block of no bytes can leak too.
constexpr size_t bytes_at_stake(size_t size) { return size | 1; }

}  // namespace detail

// Sizes the tables for a heap of `arena_bytes`. It does nothing if the profiler is on. Throws
// Error.
void start(size_t interval, size_t arena_bytes, bool populate);

inline bool is_on() { return load(detail::tables.header.is_on, std::memory_order_acquire) != 0; }
// Tiles that were watched then may still be.
inline bool was_ever_on() { return detail::has_tables.load(std::memory_order_acquire); }

// Whether `hugeslab profile` has asked to start or to stop.
inline bool has_request() { return load(detail::tables.header.request.ticket) != 0; }
// Does as asked, and calls divert(is_on()), unless another thread is at it. It is safe inside
// malloc: it waits for nothing, allocates nothing and leaves errno alone.
void obey(size_t heap_bytes, void (*divert)(bool));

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

// These need was_ever_on().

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
