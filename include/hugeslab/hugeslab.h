// hugeslab beyond malloc: named arenas, batches, regions, I/O ranges and statistics.
// For C11 and C++17. hugeslab(3) and docs/api.md are the reference.
//
// Any thread may make any call, but a region is used by one thread at a time. A call that fails
// returns NULL or -1 and sets errno. Where a call fills a struct it also takes the caller's sizeof:
// later versions only append fields, and those that the library doesn't know come back as zero.
#ifndef HUGESLAB_HUGESLAB_H
#define HUGESLAB_HUGESLAB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define HUGESLAB_NOEXCEPT noexcept
extern "C" {
#else
#define HUGESLAB_NOEXCEPT
#endif

#pragma GCC visibility push(default)

// A program may define these. They stand in for HUGESLAB_ARENA and HUGESLAB_CONFIG where those are
// unset, or ignored as under setuid and file capabilities.
extern const char hugeslab_default_arena[];
extern const char hugeslab_default_config[];

// Of the library, such as "0.2.0".
const char* hugeslab_version(void) HUGESLAB_NOEXCEPT;

// Calls that can explain themselves write the cause and the fix to `why`, cut to `why_size` bytes.
// If `why` is NULL, they log it. This size is enough but for very long paths.
#define HUGESLAB_WHY_SIZE 1024

// Readies the calling thread for its first request: maps the process's code, faults in up to
// `stack_bytes` of its stack, and stocks its CPU's front in each open arena. Pin the thread first.
int hugeslab_warm(size_t stack_bytes) HUGESLAB_NOEXCEPT;

// Arenas ------------------------------------------------------------------------------------------

typedef struct hugeslab_arena hugeslab_arena;

// Opens an arena of the process's TOML file, for good. A name always gives the same handle.
// It may wait for the daemon or fill pages, so call it at start-up.
hugeslab_arena* hugeslab_arena_open(const char* name, char* why, size_t why_size) HUGESLAB_NOEXCEPT;

// Of an arena with shared = true: where the processes that hold it find each other. These bytes
// start as zeros, are aligned to 128, and are the same for all. EINVAL for any other arena.
#define HUGESLAB_ROOT_SIZE 4096
void* hugeslab_arena_root(hugeslab_arena* arena) HUGESLAB_NOEXCEPT;

// The arena that serves malloc.
hugeslab_arena* hugeslab_malloc_arena(void) HUGESLAB_NOEXCEPT;

// The arena that an address is in, or has grown into.
hugeslab_arena* hugeslab_arena_of(const void* address) HUGESLAB_NOEXCEPT;

// free() takes these blocks, and realloc() keeps them in their arena. An alignment is a power of
// two, and every block is aligned to at least 16.
void* hugeslab_alloc(hugeslab_arena* arena, size_t size) HUGESLAB_NOEXCEPT;
void* hugeslab_alloc_aligned(hugeslab_arena* arena, size_t alignment,
                             size_t size) HUGESLAB_NOEXCEPT;
// From that NUMA node or not at all.
void* hugeslab_alloc_on_node(hugeslab_arena* arena, unsigned node, size_t alignment,
                             size_t size) HUGESLAB_NOEXCEPT;

// Batches -----------------------------------------------------------------------------------------

// Returns how many blocks it stored. They are the caller's even if that is less than `count`.
size_t hugeslab_alloc_batch(hugeslab_arena* arena, size_t size, void** blocks,
                            size_t count) HUGESLAB_NOEXCEPT;

// Takes whatever free() takes. It is fastest on neighbours of one size and arena.
void hugeslab_free_batch(void* const* blocks, size_t count) HUGESLAB_NOEXCEPT;

// Regions -----------------------------------------------------------------------------------------

// Private: the head of a larger struct, shown so that allocation can be inline.
typedef struct hugeslab_region {
  uintptr_t next_;
  uintptr_t end_;  // a multiple of HUGESLAB_REGION_PAGE_
} hugeslab_region;
#define HUGESLAB_REGION_PAGE_ 4096

// A position in a region. Its contents are private.
typedef struct hugeslab_mark {
  uintptr_t private_[4];
} hugeslab_mark;

// An empty region holds nothing of its arena.
hugeslab_region* hugeslab_region_create(hugeslab_arena* arena) HUGESLAB_NOEXCEPT;
// Takes NULL.
void hugeslab_region_destroy(hugeslab_region* region) HUGESLAB_NOEXCEPT;

// hugeslab_region_alloc_aligned as a symbol: its slow path, and the way in for other languages.
void* hugeslab_region_alloc_extern(hugeslab_region* region, size_t alignment,
                                   size_t size) HUGESLAB_NOEXCEPT;

// These objects are never passed to free(). They last until a rewind, a reset or the region's end.
static inline void* hugeslab_region_alloc_aligned(hugeslab_region* region, size_t alignment,
                                                  size_t size) HUGESLAB_NOEXCEPT {
  const size_t mask = alignment - 1;
  const uintptr_t object = (region->next_ + mask) & ~mask;
  if (__builtin_expect(mask < HUGESLAB_REGION_PAGE_ && (alignment & mask) == 0 &&
                           size - 1 < region->end_ - object,
                       1)) {
    region->next_ = object + size;
#ifdef __cplusplus
    return reinterpret_cast<void*>(object);
#else
    return (void*)object;
#endif
  }
  return hugeslab_region_alloc_extern(region, alignment, size);
}

static inline void* hugeslab_region_alloc(hugeslab_region* region, size_t size) HUGESLAB_NOEXCEPT {
  return hugeslab_region_alloc_aligned(region, 16, size);
}

hugeslab_mark hugeslab_region_mark(const hugeslab_region* region) HUGESLAB_NOEXCEPT;
// Drops the objects and marks that came after this mark.
int hugeslab_region_rewind(hugeslab_region* region, hugeslab_mark mark) HUGESLAB_NOEXCEPT;
// Drops them all.
void hugeslab_region_reset(hugeslab_region* region) HUGESLAB_NOEXCEPT;

// I/O ranges --------------------------------------------------------------------------------------

// At most 1 GiB, on one node, with no block across its ends. It is whole pages of the arena, if
// that has four on each node. Only those of malloc's arena have metadata in them.
typedef struct hugeslab_range {
  void* start;
  size_t length;
  unsigned node;
} hugeslab_range;

// Stores up to `capacity` ranges, and returns how many the arena has. They never change.
int hugeslab_arena_ranges(const hugeslab_arena* arena, hugeslab_range* ranges, size_t range_size,
                          size_t capacity) HUGESLAB_NOEXCEPT;

// The index of the range that an address is in. Memory that the arena has grown by is in none.
int hugeslab_range_of(const hugeslab_arena* arena, const void* address) HUGESLAB_NOEXCEPT;

// Introspection -----------------------------------------------------------------------------------

// The ways in which a process may not be on the memory that it asked for.
#define HUGESLAB_CHECK_MALLOC 0x01u      // another allocator serves malloc
#define HUGESLAB_CHECK_CONFIGURED 0x02u  // no arena was chosen, so the embedded default does
#define HUGESLAB_CHECK_FALLBACK 0x04u    // an arena fell back on other memory
#define HUGESLAB_CHECK_CHILD 0x08u       // a child, without an instance of its own
#define HUGESLAB_CHECK_GROWN 0x10u       // an arena has grown past its size
#define HUGESLAB_CHECK_SPILLED 0x20u     // a thread was given memory of another node
#define HUGESLAB_CHECK_PAGES 0x40u       // the kernel has part of a "thp" arena on small pages
#define HUGESLAB_CHECK_DRAINED 0x80u     // short of growing, an arena had to stop other cores
#define HUGESLAB_CHECK_FAILED 0x100u     // an allocation has failed
#define HUGESLAB_CHECK_ALL 0xffffffffu   // those of later versions too

// Applies the checks to every open arena. Returns those that fail, and explains the first.
// Only HUGESLAB_CHECK_PAGES allocates or enters the kernel.
unsigned hugeslab_verify(unsigned checks, char* why, size_t why_size) HUGESLAB_NOEXCEPT;

// The figures of `hugeslab status`. Blocks count with their usable size. While other threads
// allocate, a figure can be off by a few batches.

// arena + grown = metadata + live + cached + free, in an arena and in each of its nodes.
typedef struct hugeslab_stats {
  const char* name;
  const char* backing;         // "reserved", "hugetlb", "thp" or "copy"
  const char* chosen_backing;  // what the file says
  const char* fallback;        // why the arena is not as chosen, or ""
  const char* front;           // "rseq" or "portable"
  const char* when_full;       // "grow" or "fail"
  uint64_t serves_malloc;      // 0 or 1
  uint64_t is_child;           // 0 or 1
  uint64_t page_size;
  uint64_t arena_bytes;
  uint64_t grown_bytes;
  uint64_t metadata_bytes;
  uint64_t live_bytes;
  uint64_t cached_bytes;  // in fronts and pools
  uint64_t free_bytes;
  uint64_t peak_bytes;   // the most room that it has needed, metadata included
  uint64_t large_bytes;  // among the live ones
  uint64_t large_blocks;
  uint64_t failed_allocations;
  uint64_t remote_spills;  // blocks that went to threads of other nodes
  uint64_t drains;
  uint64_t refills;
  uint64_t flushes;
  uint64_t fork_copies;
  uint64_t refused_forks;
  uint64_t room_bytes;  // the arena's wholly free slabs, which can serve any size
  uint64_t growths;     // also those that were given back since
  // In seconds since 1970, or 0.
  int64_t first_growth_time;
  int64_t last_growth_time;
  int64_t first_failure_time;
  int64_t last_failure_time;
} hugeslab_stats;

typedef struct hugeslab_node_stats {
  uint64_t node;
  uint64_t arena_bytes;
  uint64_t grown_bytes;
  uint64_t metadata_bytes;
  uint64_t live_bytes;
  uint64_t cached_bytes;
  uint64_t free_bytes;
  uint64_t peak_bytes;
  uint64_t largest_free_run_bytes;
  uint64_t remote_spills;
  uint64_t room_bytes;
} hugeslab_node_stats;

typedef struct hugeslab_core_stats {
  uint64_t core;  // the CPU's number
  uint64_t node;  // that serves it
  uint64_t cached_bytes;
  uint64_t home_bytes;  // the SuperSlabs that it was the last to open a run in
  uint64_t home_free_bytes;
  uint64_t refills;
  uint64_t flushes;
} hugeslab_core_stats;

typedef struct hugeslab_class_stats {
  uint64_t size;
  uint64_t live_bytes;
  uint64_t cached_bytes;
  uint64_t free_bytes;  // within the class's slabs
  uint64_t peak_bytes;  // of live + cached
} hugeslab_class_stats;

// Allocates nothing, and stays out of the kernel. It reads 32 bytes for each 2 MiB of the arena.
int hugeslab_arena_stats(const hugeslab_arena* arena, hugeslab_stats* stats,
                         size_t stats_size) HUGESLAB_NOEXCEPT;

// Each stores up to `capacity` rows, and returns how many there are. They call malloc.
int hugeslab_arena_nodes(const hugeslab_arena* arena, hugeslab_node_stats* rows, size_t row_size,
                         size_t capacity) HUGESLAB_NOEXCEPT;
int hugeslab_arena_cores(const hugeslab_arena* arena, hugeslab_core_stats* rows, size_t row_size,
                         size_t capacity) HUGESLAB_NOEXCEPT;
int hugeslab_arena_classes(const hugeslab_arena* arena, hugeslab_class_stats* rows, size_t row_size,
                           size_t capacity) HUGESLAB_NOEXCEPT;

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
