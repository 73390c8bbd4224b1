#include "process/bootstrap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>

#include "heap/heap.hpp"
#include "os/error.hpp"
#include "os/gap.hpp"
#include "os/memory.hpp"

namespace hugeslab::process::bootstrap {
namespace {

constexpr size_t kChunkSize = 512 * KiB;
constexpr size_t kHeaderSize = 16;  // before each block, ending with its size

// Start-up needs far less than this. Threads that run beside it may need any amount, and get a
// heap.
constexpr size_t kChunkedBytes = MiB + 64 * KiB;
constexpr ptrdiff_t kIdleTiles = 2 * MiB / heap::kTileSize;
constexpr size_t kOverflowGrowth = 64 * GiB;

// Starts its own mapping.
struct alignas(kHeaderSize) Chunk {
  Chunk* older;
  uintptr_t end;
  std::atomic<uintptr_t> next;
};

std::atomic<Chunk*> newest;
std::atomic<size_t> used;
// It has no fronts, so a freed block is at once free for any thread.
std::atomic<heap::Heap*> overflow;

// Each thread that finds none builds one, since it can't wait for another to.
heap::Heap* find_or_build_overflow() {
  [[gnu::tls_model("initial-exec")]] static thread_local bool has_tried;  // a failure allocates
  if (overflow != nullptr || std::exchange(has_tried, true)) return overflow;
  constexpr size_t kBytes = kOverflowGrowth + 2 * kHugePage;
  char* const start = os::reserve_apart(kBytes);
  if (start == nullptr) return nullptr;
  const heap::NodeMemory memory = {0, {start + kOverflowGrowth, kHugePage}, kOverflowGrowth};
  os::use_huge_pages(memory.arena.data(), 2 * kHugePage, false);
  try {
    if (!os::commit(memory.arena.data(), 2 * kHugePage)) throw std::bad_alloc();
    auto* const built =
        reinterpret_cast<heap::Heap*>(memory.arena.data() + kHugePage);  // all zeros
    const heap::Shape::Cpu cpu;
    built->build(
        {.nodes = {&memory, 1}, .cpus = {&cpu, 1}, .lazy = true, .member = heap::Heap::kNoMember});
    // Only growth can go back to the kernel, so all blocks are to lie there.
    heap::Space& arena = built->nodes()[0]->arena.space;
    const size_t first = arena.map().find_lowest(1);
    arena.withdraw(first, heap::kTilesPerSuperSlab - first);
    if (heap::Heap* none = nullptr; overflow.compare_exchange_strong(none, built)) return built;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the chunks serve instead
  }
  munmap(start, kBytes);
  return overflow;
}

heap::Heap* heap_of(const void* block) {
  heap::Heap* const built = overflow;
  return built != nullptr && built->owns(block) ? built : nullptr;
}

void* cut(Chunk& chunk, size_t size, size_t alignment) {
  uintptr_t next = chunk.next.load();
  uintptr_t block = 0;
  do {
    block = round_up(next + kHeaderSize, alignment);
    if (block + size > chunk.end) return nullptr;
  } while (!chunk.next.compare_exchange_weak(next, block + size));
  reinterpret_cast<size_t*>(block)[-1] = size;
  used += size + kHeaderSize;
  return reinterpret_cast<void*>(block);
}

}  // namespace

void* allocate(size_t size, size_t alignment) {
  if (size > PTRDIFF_MAX / 2 || alignment > PTRDIFF_MAX / 2) return nullptr;
  size = round_up(std::max(size, kHeaderSize), kHeaderSize);
  alignment = std::max(alignment, kHeaderSize);
  if (heap::Heap* const built =
          used > kChunkedBytes || size > kChunkedBytes ? find_or_build_overflow() : nullptr) {
    return built->allocate({.size = size, .alignment = alignment, .zeroed = true});
  }
  if (Chunk* chunk = newest.load()) {
    if (void* block = cut(*chunk, size, alignment)) return block;
  }

  const size_t bytes = round_up(sizeof(Chunk) + kHeaderSize + alignment + size, kChunkSize);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(start);
  auto* chunk = new (start) Chunk{newest.load(), address + bytes, address + sizeof(Chunk)};
  void* const block = cut(*chunk, size, alignment);
  while (!newest.compare_exchange_weak(chunk->older, chunk)) continue;
  return block;
}

void release(void* block) {
  heap::Heap* const heap = heap_of(block);
  if (heap == nullptr || !heap->release(block)) return;
  // After start-up nothing will ask for it again.
  heap::Growth& growth = heap->nodes()[0]->growth;
  if (growth.zone.space.idle_tiles > kIdleTiles) growth.trim();
}

bool contains(const void* block) {
  if (heap_of(block) != nullptr) return true;
  const auto address = reinterpret_cast<uintptr_t>(block);
  for (const Chunk* chunk = newest.load(); chunk != nullptr; chunk = chunk->older) {
    if (address > reinterpret_cast<uintptr_t>(chunk) && address < chunk->end) return true;
  }
  return false;
}

size_t usable_size(const void* block) {
  const heap::Heap* const heap = heap_of(block);
  return heap != nullptr ? heap->usable_size(block) : static_cast<const size_t*>(block)[-1];
}

size_t used_bytes() { return used; }

}  // namespace hugeslab::process::bootstrap
