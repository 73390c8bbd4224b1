// What a thread's first request would otherwise pay for.
#include <alloca.h>
#include <pthread.h>

#include "api/public.hpp"
#include "api/summary.hpp"
#include "os/memory.hpp"
#include "os/no_cancellation.hpp"

using namespace hugeslab;

namespace {

// Larger blocks cost a program more to fill than to get, and their runs would take much room.
constexpr size_t kMaxStockedSize = 4 * KiB;
constexpr size_t kMaxStackBytes = 64 * MiB;  // since the main thread's may have no limit

// Zero on a stack that is not the thread's own, such as a coroutine's, whose end is unknown.
size_t stack_left() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* lowest = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  const size_t below =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(lowest);
  return below < bytes ? below : 0;
}

// From the top down, which is how the main thread's stack may grow.
[[gnu::noinline]] void touch_stack(size_t bytes) {
  volatile char* const stack = static_cast<char*>(alloca(bytes));
  for (size_t at = bytes; at != 0; at = less(at, os::page_size())) stack[at - 1] = 0;
}

// What a front holds is lost to other cores until a drain, so an arena must have room to spare.
void stock_front(process::Arena& arena) {
  if (report::totals(arena.heap).idle_bytes() < std::max(arena.bytes() / 3, 8 * MiB)) return;
  for (unsigned tag = 1; tag <= heap::class_of(kMaxStockedSize); ++tag) {
    api::release_to(arena, api::allocate_from(arena, heap::kClasses[tag].size));
  }
}

}  // namespace

int hugeslab_warm(size_t stack_bytes) noexcept {
  if (!api::serves_malloc()) return api::fail(ENOTSUP, -1);
  const os::NoCancellation no_cancellation;
  const int saved_errno = errno;
  api::populate_code(api::Code::kOfProcess);
  constexpr size_t kSpare = 16 * KiB;  // for a signal that comes meanwhile
  touch_stack(std::min({stack_bytes, less(stack_left(), kSpare), kMaxStackBytes}));
  for (process::Arena* arena : process::arenas()) {
    if (arena->choice->lazy && arena != &process::malloc_arena) continue;
    const process::Call call(arena);
    arena->heap.warm();
    stock_front(*arena);
  }
  errno = saved_errno;
  return 0;
}
