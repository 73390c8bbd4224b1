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
constexpr size_t kOverflowGrowth = 64 * GiB;

// It has no fronts, so a freed block is at once free for any thread, or on its way to the kernel.
struct Overflow {
  heap::Heap heap;
  std::atomic<size_t> blocks;
};

// Starts its own mapping.
struct alignas(kHeaderSize) Chunk {
  Chunk* older;
  uintptr_t end;
  std::atomic<uintptr_t> next;
};

std::atomic<Chunk*> newest;
std::atomic<size_t> used;
std::atomic<Overflow*> overflow;

// Each thread that finds none builds one, since it can't wait for another to.
Overflow* find_or_build_overflow() {
  [[gnu::tls_model("initial-exec")]] static thread_local bool has_tried;  // a failure allocates
  if (overflow != nullptr || std::exchange(has_tried, true)) return overflow;
  constexpr size_t kBytes = kOverflowGrowth + 2 * kHugePage;
  char* const start = os::reserve_apart(kBytes);
  if (start == nullptr) return nullptr;
  const heap::NodeMemory memory = {0, {start + kOverflowGrowth, kHugePage}, kOverflowGrowth};
  os::use_huge_pages(memory.arena.data(), 2 * kHugePage, false);
  try {
    if (!os::commit(memory.arena.data(), 2 * kHugePage)) throw std::bad_alloc();
    auto* const built = reinterpret_cast<Overflow*>(memory.arena.data() + kHugePage);  // all zeros
    const heap::Shape::Cpu cpu;
    built->heap.build(
        {.nodes = {&memory, 1}, .cpus = {&cpu, 1}, .lazy = true, .member = heap::Heap::kNoMember});
    // Only growth can go back to the kernel, so all blocks are to lie there.
    heap::Space& arena = built->heap.nodes()[0]->arena.space;
    const size_t first = arena.map().find_lowest(1);
    arena.withdraw(first, heap::kTilesPerSuperSlab - first);
    if (Overflow* none = nullptr; overflow.compare_exchange_strong(none, built)) return built;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the chunks serve instead
  }
  munmap(start, kBytes);
  return overflow;
}

heap::Heap* heap_of(const void* block) {
  Overflow* const built = overflow;
  return built != nullptr && built->heap.owns(block) ? &built->heap : nullptr;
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
  if (Overflow* const built =
          used > kChunkedBytes || size > kChunkedBytes ? find_or_build_overflow() : nullptr) {
    void* const block =
        built->heap.allocate({.size = size, .alignment = alignment, .zeroed = true});
    built->blocks += block != nullptr;
    return block;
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
  if (heap != nullptr && heap->release(block) && --overflow.load()->blocks == 0) heap->trim();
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
