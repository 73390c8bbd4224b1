#include "process/arenas.hpp"

#include "os/error.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"
#include "process/bootstrap.hpp"
#include "process/publish.hpp"
#include "profile/sampler.hpp"

namespace hugeslab::process {

constinit Arena malloc_arena;
constinit std::atomic<bool> serving;

namespace {

Arena* open_arenas[kMaxArenas];
std::atomic<size_t> open_count;  // released after the arena that it adds

Arena* page_aligned_arena = &malloc_arena;

// The first arena that asks for it starts it, for all of them.
void start_profiler(const Choice& choice) {
  const config::Arena& settings = choice.settings;
  const size_t cores =
      settings.cores.empty() ? os::read_topology().cpus.size() : settings.cores.size();
  profile::start(settings.profile, settings.size + settings.per_core * cores, !choice.lazy);
  for (Arena* arena : arenas()) arena->heap.divert();
}

}  // namespace

std::span<Arena* const> arenas() {
  return {open_arenas, open_count.load(std::memory_order_acquire)};
}

lease::Instance open_arena(Arena& arena, const Choice& choice) {
  if (arenas().size() == kMaxArenas) throw Error("a process can open at most 16 arenas", EMFILE);
  if (choice.settings.profile != 0) start_profiler(choice);
  if (!choice.settings.shared) return arena.open(choice);
  arena.open_shared(choice);
  return {};
}

void add_arena(Arena& arena) {
  const size_t count = arenas().size();
  if (!arena.choice->lazy) os::populate(&arena, sizeof arena);
  open_arenas[count] = &arena;
  open_count.store(count + 1, std::memory_order_release);
  publish();
}

void open_for_page_aligned(const Choice& choice) {
  // Outside every arena, because the child of a fork needs it before its copy is in place.
  void* const room = bootstrap::allocate(sizeof(Arena), alignof(Arena));
  if (room == nullptr) throw std::bad_alloc();
  auto* const arena = new (room) Arena;
  open_arena(*arena, choice);
  add_arena(*arena);
  page_aligned_arena = arena;
}

bool has_pool_pages() { return std::ranges::any_of(arenas(), &Arena::is_copied_by_forks); }

Arena* pool_arena_of(const void* address) {
  for (Arena* arena : arenas()) {
    if (arena->is_hugetlb() && arena->contains(address)) return arena;
  }
  return nullptr;
}

void* allocate(const heap::Request& request) {
  Arena& arena = request.alignment >= kPageAligned ? *page_aligned_arena : malloc_arena;
  return arena.heap.allocate(request);
}

void release(void* block) {
  const auto if_shared_owner = [&](const Arena* arena) {
    return arena->membership != nullptr && arena->contains(block) ? arena : nullptr;
  };
  for (Arena* arena : arenas()) {
    const Call call(if_shared_owner(arena));
    if (arena != &malloc_arena && arena->heap.try_release(block)) return;
  }
  for (Arena* arena : arenas()) {
    const Call call(if_shared_owner(arena));
    if (!arena->marks.empty()) [[unlikely]] {
      const size_t size = arena->heap.usable_size(block);
      if (size > heap::kMaxSmall) arena->marks.forget(block, size);
    }
    if (arena->heap.release(block)) return;
  }
  if (!bootstrap::contains(block)) os::die("free(%p): not a block of this heap", block);
  bootstrap::release(block);
}

size_t usable_size(const void* block) {
  for (const Arena* arena : arenas()) {
    if (const size_t size = arena->heap.usable_size(block); size != 0) return size;
  }
  if (bootstrap::contains(block)) return bootstrap::usable_size(block);
  os::die("realloc or malloc_usable_size(%p): not a block of this heap, or already freed", block);
}

Arena* arena_of(const void* block) {
  for (Arena* arena : arenas()) {
    if (arena->heap.owns(block)) return arena;
  }
  return nullptr;
}

bool owns(const void* address) {
  return arena_of(address) != nullptr || bootstrap::contains(address);
}

}  // namespace hugeslab::process
