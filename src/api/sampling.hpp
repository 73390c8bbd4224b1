// The profiler's hooks on the slow paths, for the release and the checked library.
//
// Under the profiler every heap is diverted, so that each request is counted: by try_allocate() in
// blocks.hpp, or else here. A sampled block's tile is watched, so that its `free` comes here too.
#pragma once

#include "api/blocks.hpp"
#include "report/totals.hpp"

namespace hugeslab::api {
namespace profiled {

inline void watch(const void* block, bool watched) {
  if (process::Arena* const arena = process::arena_of(block)) arena->heap.watch(block, watched);
}

// Created arenas need the diversion too. Tolerated race: a thread that binds to the first of them
// between our two steps may get a block that is not recorded as that arena's.
inline void divert(bool for_profiler) {
  for (process::Arena* arena : process::arenas()) {
    arena->heap.divert(for_profiler || owners::in_use);
    if (owners::in_use) arena->heap.divert();
  }
}

[[gnu::noinline, gnu::cold]] inline void obey() noexcept {
  size_t bytes = 0;
  for (const process::Arena* arena : process::arenas()) {
    bytes += report::totals(arena->heap).mapped_bytes();
  }
  profile::obey(bytes, divert);
}

[[gnu::noinline]] inline void allocation(const void* block, size_t size) noexcept {
  // Another process may free a shared block, and its sample would stay for good.
  const process::Arena* const arena = process::arena_of(block);
  if (arena != nullptr && arena->is_shared()) return;
  if (block != nullptr && profile::count(block, size)) watch(block, true);
}

// Another thread may sample a block of the same tile meanwhile. It counts in the filter and then
// looks at the tag; we change the tag and then look at the filter; so one of us leaves it watched.
// Tolerated race: if that block is freed between our two steps, its sample stays until the address
// is next freed.
[[gnu::noinline]] inline void release(const void* block) noexcept {
  profile::forget(block);
  const auto still_wanted = [&] {
    return owners::in_use || profile::may_have_sample_in_tile_of(block);
  };
  if (still_wanted()) return;
  watch(block, false);
  if (still_wanted()) watch(block, true);
}

// A block that gains or loses room is a new one: its chance was that of its old size.
[[gnu::noinline]] inline void resize(const void* block, size_t size, size_t before) noexcept {
  if (usable_size(block) == before) return profile::resize(block, size);
  release(block);
  allocation(block, size);
}

}  // namespace profiled

// The block is null if the request failed.
inline void note_allocation(const void* block, size_t size) {
  if (profile::has_request()) [[unlikely]]
    profiled::obey();
  if (profile::is_on()) [[unlikely]]
    profiled::allocation(block, size);
}

// Before the heap gets the block.
inline void note_release(const void* block) {
  if (owners::in_use.load(std::memory_order_relaxed)) [[unlikely]]
    owners::forget(block);
  if (profile::was_ever_on()) [[unlikely]]
    profiled::release(block);
}

// Of a block that has stayed where it was.
inline void note_resize(const void* block, size_t size, size_t usable_before) {
  if (owners::in_use.load(std::memory_order_relaxed)) [[unlikely]]
    owners::note_resize(block, usable_before);
  if (profile::is_on()) [[unlikely]]
    profiled::resize(block, size, usable_before);
}

}  // namespace hugeslab::api
