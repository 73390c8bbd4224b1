// One NUMA node's share of a heap: its part of the arena, its growth, its pools and its fronts.
// It lives at the start of that part, behind the tags, and holds no address of any one process.
#pragma once

#include <vector>

#include "heap/growth.hpp"
#include "heap/pool.hpp"
#include "heap/seats.hpp"

namespace hugeslab::heap {

struct NodeMemory {
  unsigned id = 0;           // the kernel's number
  std::span<char> arena;     // zeroed, in whole SuperSlabs, and aligned to one
  size_t reserve_bytes = 0;  // from os::reserve, just below the arena; 0 for no growth
};

class Node;

struct Request {
  size_t size = 0;
  size_t alignment = kMinAlignment;  // a power of two
  bool zeroed = false;
  size_t headroom = 0;   // welcome on top of the size, but not worth a drain or a failure
  Node* node = nullptr;  // this node or nothing; by default the thread's own, or else any
};

// A request for a large block, in tiles.
struct LargeRequest {
  explicit LargeRequest(const Request& request)
      : coloured(request.alignment <= kCacheLine),
        tiles(large_tiles(request.size, coloured)),
        spare(large_tiles(request.size + request.headroom, coloured) - tiles) {}

  bool coloured;
  size_t tiles;
  size_t spare;
};

class Node {
 public:
  struct Options {
    size_t cpus = 0;
    size_t boundary_bytes = 0;
    size_t first_block_alignment = 0;
    bool shared = false;
    bool lazy = false;
  };

  // Throws Error if the metadata leaves no slab.
  static Node* create(const NodeMemory& memory, const Options& options);
  // Where create() puts it.
  static Node* at(const NodeMemory& memory);
  // The pages that a node of this release has written or given out, at whatever address it had the
  // memory.
  static std::vector<bool> used_pages(const NodeMemory& memory, size_t page_size);

  bool contains(const void* block) const {
    return arena.contains(block) || growth.zone.contains(block);
  }
  // For a block that the node contains.
  Zone& zone_with(const void* block) { return arena.contains(block) ? arena : growth.zone; }

  // As the zones' functions do, from the arena first. None of these counts the blocks as out.
  size_t take_blocks(unsigned tag, Zone::Row row);
  void* take_large(const Request& request);
  // Tiles for a front, which never come back.
  char* cut(size_t tiles);

  // Of a block that the caller has just taken.
  void clear(void* block, size_t bytes);

  ptrdiff_t share_of(const Front& front) const;

  // Where the arena's blocks start, behind the metadata.
  char* first_block() const { return arena.start_of(metadata_slabs * kTilesPerSlab); }

  Zone arena;
  unsigned id = 0;
  size_t metadata_slabs = 0;
  void* root = nullptr;  // of a shared arena
  Growth growth;
  Pool pools[kLastClass + 1];
  Usage usage;
  alignas(kCacheLine) Seats seats;
  Relaxed<unsigned> spills_before_reclaim;
  Relaxed<size_t> spills;  // blocks that went to threads of other nodes
};

}  // namespace hugeslab::heap
