hugeslab(3)

# NAME

hugeslab - named arenas, batches, regions and I/O ranges on huge pages

# SYNOPSIS

```
#include <hugeslab/hugeslab.h>     /* C11, C++17 */
#include <hugeslab/hugeslab.hpp>   /* C++17 */

cc app.c $(pkg-config --cflags --libs hugeslab)
```

# DESCRIPTION

Linking the library replaces *malloc*(3) and *new*. While an arena has room,
allocating from it and freeing to it take no page fault, no system call and no
lock, and give memory of the thread's node.

Any threads may make any call at once, except that a region is used by one
thread at a time. No call is async-signal-safe.

A call that fills structs takes their *sizeof*, so that they can grow. One that
lists stores up to _capacity_ rows and returns how many there are. _why_
receives the cause and the fix, cut to _why_size_ bytes; *HUGESLAB_WHY_SIZE* is
a good size. If _why_ is NULL, the text is logged.

A program may define the strings *hugeslab_default_arena*[] and
*hugeslab_default_config*[]. They stand in for *HUGESLAB_ARENA* and
*HUGESLAB_CONFIG* where those are unset, or ignored as under setuid and file
capabilities. *hugeslab_version*() returns the library's version.

## Arenas

```
hugeslab_arena *hugeslab_arena_open(const char *name,
        char *why, size_t why_size);
void *hugeslab_arena_root(hugeslab_arena *);
hugeslab_arena *hugeslab_malloc_arena(void);
hugeslab_arena *hugeslab_arena_of(const void *address);

void *hugeslab_alloc(hugeslab_arena *, size_t size);
void *hugeslab_alloc_aligned(hugeslab_arena *,
        size_t alignment, size_t size);
void *hugeslab_alloc_on_node(hugeslab_arena *, unsigned node,
        size_t alignment, size_t size);
```

*hugeslab_arena_open*() opens an arena of the process's *hugeslab.toml*(5), for
good. A name always gives the same handle, also that of the arena which serves
malloc. It may wait for the daemon, so call it at start-up.

An arena with *shared = true* is at the same address in every process that opens
it, and any of them may free a block. They must trust each other. Opening fails
with *EEXIST* if that address is taken, *EUSERS* if 64 processes hold it, and
*EPROTONOSUPPORT* if this library has another layout. *hugeslab_arena_root*()
gives its 4 KiB where they find each other, which start as zeros. On any other
arena it fails with *EINVAL*.

*free*(3) takes any block, and *realloc*(3) keeps it in its arena.
*hugeslab_alloc_on_node*() never falls back on another node.

## Batches

```
size_t hugeslab_alloc_batch(hugeslab_arena *, size_t size,
        void **blocks, size_t count);
void hugeslab_free_batch(void *const *blocks, size_t count);
```

The first returns how many blocks it stored; they are the caller's even if too
few. The second takes whatever *free*(3) takes.

## Regions

```
hugeslab_region *hugeslab_region_create(hugeslab_arena *);
void hugeslab_region_destroy(hugeslab_region *);
void *hugeslab_region_alloc(hugeslab_region *, size_t size);
void *hugeslab_region_alloc_aligned(hugeslab_region *,
        size_t alignment, size_t size);
hugeslab_mark hugeslab_region_mark(const hugeslab_region *);
int hugeslab_region_rewind(hugeslab_region *, hugeslab_mark);
void hugeslab_region_reset(hugeslab_region *);
```

A region cuts objects from chunks of its arena. They are never freed singly. A
rewind drops the objects and marks that came after its mark, and a reset drops
them all, at a cost per chunk. Allocation is inline;
*hugeslab_region_alloc_extern*() is the aligned form as a symbol.

## I/O ranges

```
int hugeslab_arena_ranges(const hugeslab_arena *,
        hugeslab_range *ranges, size_t range_size, size_t capacity);
int hugeslab_range_of(const hugeslab_arena *, const void *address);
```

A range has a _start_, a _length_ of at most 1 GiB and a _node_. No block
straddles two and no metadata lies in one, so they can be registered once with
io_uring, RDMA, AF_XDP or DPDK. It starts and ends on a page of the arena. Where
a node has fewer than four pages, its first range starts on 2 MiB within a page
of 1 GiB, or on 64 KiB within one of 2 MiB. The ranges of malloc's arena are all
of it, metadata included. *hugeslab_range_of*() returns an index into the list.
Memory that an arena grows by is in no range, so set *when_full* to "fail". The
child of a fork must list and register again.

## Warming a thread

```
int hugeslab_warm(size_t stack_bytes);
```

Readies the calling thread for its first request. It maps the process's code,
faults in up to _stack_bytes_ of the thread's stack, and stocks its CPU's front
with blocks up to 4 KiB in each open arena that has room to spare. Pin the
thread first.

## Introspection

```
unsigned hugeslab_verify(unsigned checks, char *why, size_t why_size);
int hugeslab_arena_stats(const hugeslab_arena *,
        hugeslab_stats *stats, size_t stats_size);
int hugeslab_arena_nodes(const hugeslab_arena *,
        hugeslab_node_stats *rows, size_t row_size, size_t capacity);
```

*hugeslab_verify*() returns 0 if the process is on the memory that it asked
for, and otherwise the checks that fail. _checks_ is *HUGESLAB_CHECK_ALL* or a
mask of:

*HUGESLAB_CHECK_MALLOC*
	Another allocator serves malloc. Always applied.

*HUGESLAB_CHECK_CONFIGURED*
	No arena was chosen, so the embedded default serves.

*HUGESLAB_CHECK_FALLBACK*
	An arena fell back on other memory.

*HUGESLAB_CHECK_CHILD*
	The process is a child without an instance of its own.

*HUGESLAB_CHECK_GROWN*
	An arena has grown past its size, even if it has given that back.

*HUGESLAB_CHECK_SPILLED*
	A thread was given memory of another node.

*HUGESLAB_CHECK_PAGES*
	Part of an arena is on small pages. Only this check enters the kernel.

*HUGESLAB_CHECK_DRAINED*
	An arena that has not grown was so full that it interrupted other cores.

*HUGESLAB_CHECK_FAILED*
	An allocation has failed for lack of room.

*hugeslab_arena_stats*() gives the figures of *hugeslab status*, and allocates
nothing. *hugeslab_arena_nodes*(), *hugeslab_arena_cores*() and
*hugeslab_arena_classes*() break them down, and call malloc. *room_bytes* is the
arena's wholly free slabs, and says how near it is to full.

## C++

*hugeslab::Arena* is a handle, and *hugeslab::Allocator*<T> a standard
allocator on one. *hugeslab::ArenaResource* and *hugeslab::Region* are
*std::pmr::memory_resource*s. A failed allocation throws *std::bad_alloc*,
*hugeslab::verify*() throws *std::runtime_error*, and other failures throw
*std::system_error*.

# ERRORS

A call that fails returns NULL, -1 or a short count, and sets _errno_.

*ENOMEM*
	The arena, or the chosen node, is full and may not grow.

*EINVAL*
	A NULL arena, an alignment that is no power of two, a malformed name or
	file, or a mark that was dropped.

*ENOENT*
	No such file, arena or socket; or the address is in no arena or range.

*ENODEV*
	The arena has no part on that node.

*E2BIG*
	The arena serves malloc and has over 1 GiB on a node, so it has no ranges.

*EMFILE*
	16 arenas are open.

*ENOTSUP*
	Another allocator serves malloc, or transparent huge pages are off.

*hugeslab_arena_open*() also passes on the refusals of the daemon and the
kernel.

# SEE ALSO

*hugeslab*(1), *malloc*(3), *hugeslab.toml*(5), *hugeslabd*(8)
