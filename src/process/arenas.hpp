// All the memory of the process, and which of it a block is from.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::process {

inline constexpr size_t kMaxArenas = 16;

// Requests with this alignment or more must go through allocate(), which may serve them apart.
inline constexpr size_t kPageAligned = 4 * KiB;

// Serves malloc. Hidden, so that the fast paths reach it without a load.
[[gnu::visibility("hidden")]] extern constinit Arena malloc_arena;

// The open arenas, in the order of opening. They are never closed.
std::span<Arena* const> arenas();

// Opens `arena`, as Arena::open() does, if there is a place for it among those. One call at a time,
// up to the add_arena() that gives it that place.
lease::Instance open_arena(Arena& arena, const Choice& choice);
void add_arena(Arena& arena);

// Both, for the arena that from then on takes the requests to allocate() that are aligned to a
// page. Only at start-up.
void open_for_page_aligned(const Choice& choice);

// Whether any open arena has pool pages that a fork must copy, and the arena whose pool pages,
// shared or not, have this address. Neither touches a heap.
bool has_pool_pages();
Arena* pool_arena_of(const void* address);

// Whether `malloc_arena` serves requests. While it doesn't, the bootstrap area does.
[[gnu::visibility("hidden")]] extern constinit std::atomic<bool> serving;

// From the malloc arena, which is serving, or from the one for aligned requests.
// Null when full; leaves errno alone.
void* allocate(const heap::Request& request);

// These take any block of the process, and abort on a pointer that is none.
void release(void* block);
size_t usable_size(const void* block);

// Null for a block of the bootstrap area, and for a foreign pointer.
Arena* arena_of(const void* block);

// Whether the address is anywhere in the memory that blocks come from.
bool owns(const void* address);

}  // namespace hugeslab::process
