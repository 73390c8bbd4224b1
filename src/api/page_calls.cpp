// Wrappers of madvise() and mprotect(). To a program its blocks are private memory of small pages,
// but pool pages are shared pages of a file, and can't be split. A call on them must have the
// effect that the program expects, or else fail. Other calls pass straight through.
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>

#include "os/log.hpp"
#include "os/memory.hpp"
#include "os/next.hpp"
#include "os/own_call.hpp"
#include "os/signals.hpp"
#include "process/arenas.hpp"
#include "threads/interruption.hpp"

namespace hugeslab::api {
namespace {

using process::Arena;
using process::malloc_arena;
using process::pool_arena_of;

using PageCall = int(void*, size_t, int);

template <long kNumber>
int system_call(void* start, size_t bytes, int how) {
  return static_cast<int>(os::own_call(kNumber, start, bytes, how));
}

constinit os::Next<PageCall> next_madvise("madvise", system_call<SYS_madvise>);
constinit os::Next<PageCall> next_mprotect("mprotect", system_call<SYS_mprotect>);

[[gnu::constructor]] void look_up_early() {
  next_madvise.look_up();
  next_mprotect.look_up();
}

// Null also where the kernel would turn the call down, or do nothing, on any memory.
Arena* arena_under(const void* start, size_t bytes) {
  Arena* const arena = pool_arena_of(start);
  if (arena == nullptr || bytes == 0) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(start);
  const bool inside = bytes <= arena->bytes() &&
                      pool_arena_of(static_cast<const char*>(start) + bytes - 1) == arena;
  return inside && address % os::page_size() == 0 ? arena : nullptr;
}

const char* how_to_get_small_pages(const Arena& arena) {
  const bool key_helps =
      &arena == &malloc_arena && arena.choice->settings.page_aligned == config::PageAligned::kArena;
  return key_helps
             ? "Set page_aligned = \"ordinary\", so that page-aligned requests get small pages."
             : "Take that block from aligned_alloc or mmap, or use backing = \"thp\".";
}

int refuse(const char* call, const Arena& arena) {
  if (static constinit std::atomic<bool> logged; !logged.exchange(true)) {
    os::log("%s failed on a block of arena \"%s\", whose huge pages don't allow it. %s", call,
            arena.choice->settings.name.c_str(), how_to_get_small_pages(arena));
  }
  errno = EINVAL;
  return -1;
}

// No fork moves a pool page, which is all that RDMA wants of this. The child's copy leaves it out.
int keep_from_children(void* start, size_t bytes, bool kept, Arena& arena) {
  if (!kept && arena.marks.empty()) return 0;
  const auto marks = arena.marks.of(start, round_up(bytes, os::page_size()));
  for (process::PageMark& mark : marks) mark.kept_from_children = kept;
  if (marks.empty()) errno = EAGAIN;
  return marks.empty() ? -1 : 0;
}

// The kernel would only unmap the pages, and their bytes would come back at the next touch.
int clear(void* start, size_t bytes, const Arena& arena) {
  const bool writable = next_madvise.get()(start, bytes, MADV_POPULATE_WRITE) == 0;
  if (!writable) return refuse("madvise", arena);
  std::memset(start, 0, round_up(bytes, os::page_size()));
  return 0;
}

int advise(void* start, size_t bytes, int advice) {
  Arena* const arena = arena_under(start, bytes);
  if (arena == nullptr) {
    const int result = next_madvise.get()(start, bytes, advice);
    // An heir may have moved onto the pool since the look.
    return arena_under(start, bytes) == nullptr ? result : advise(start, bytes, advice);
  }
  switch (advice) {
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED:
      return clear(start, bytes, *arena);
    case MADV_FREE:  // allows the bytes to stay
    case MADV_HUGEPAGE:
    case MADV_KEEPONFORK:
      return 0;
    case MADV_DONTFORK:
    case MADV_DOFORK:  // with which the kernel would let children share the pages
      return keep_from_children(start, bytes, advice == MADV_DONTFORK, *arena);
    case MADV_WIPEONFORK:  // children would get their copy all the same
      return refuse("madvise", *arena);
    case MADV_REMOVE:  // fails on private memory, and here would give the pages away
      errno = EINVAL;
      return -1;
    case MADV_POPULATE_READ:  // when these fail, small pages would not help
    case MADV_POPULATE_WRITE:
      return next_madvise.get()(start, bytes, advice);
    default:
      const int result = next_madvise.get()(start, bytes, advice);
      return result != 0 && errno == EINVAL ? refuse("madvise", *arena) : result;
  }
}

int protect(void* start, size_t bytes, int protection) {
  Arena* const arena = arena_under(start, bytes);
  if (arena == nullptr) return next_mprotect.get()(start, bytes, protection);
  const auto marks = arena->marks.of(start, round_up(bytes, os::page_size()));
  if (marks.empty()) return -1;
  // No fork may come between the call and its marks.
  const os::SignalMask before = os::change_mask(SIG_BLOCK, os::mask_of(threads::kHoldSignal));
  const int result = next_mprotect.get()(start, bytes, protection);
  if (result == 0) {
    arena->marks.has_protected = true;
    for (process::PageMark& mark : marks) mark.set_protection(protection);
  }
  os::change_mask(SIG_SETMASK, before);
  return result != 0 && errno == EINVAL ? refuse("mprotect", *arena) : result;
}

}  // namespace
}  // namespace hugeslab::api

// Weak, so that a program which links libhugeslab.a may have its own.
#pragma GCC visibility push(default)
extern "C" {

[[gnu::weak]] int madvise(void* start, size_t bytes, int advice) noexcept {
  return hugeslab::api::advise(start, bytes, advice);
}

[[gnu::weak]] int mprotect(void* start, size_t bytes, int protection) noexcept {
  return hugeslab::api::protect(start, bytes, protection);
}
}
#pragma GCC visibility pop
