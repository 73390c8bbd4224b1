#include "process/bootstrap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>

#include "os/units.hpp"

namespace hugeslab::process::bootstrap {
namespace {

constexpr size_t kChunkSize = 512 * KiB;
constexpr size_t kHeaderSize = 16;  // before each block, ending with its size

// Starts its own mapping.
struct alignas(kHeaderSize) Chunk {
  Chunk* older;
  uintptr_t end;
  std::atomic<uintptr_t> next;
};

std::atomic<Chunk*> newest;
std::atomic<size_t> used;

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

bool contains(const void* block) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  for (const Chunk* chunk = newest.load(); chunk != nullptr; chunk = chunk->older) {
    if (address > reinterpret_cast<uintptr_t>(chunk) && address < chunk->end) return true;
  }
  return false;
}

size_t usable_size(const void* block) { return static_cast<const size_t*>(block)[-1]; }

size_t used_bytes() { return used; }

}  // namespace hugeslab::process::bootstrap
