// A core's front: a stack of free blocks for each size class, all from the core's own node.
//
// The stacks follow this struct in memory, and positions in them are counted in pointers from its
// start. The word under each stack stays null, so a pop needs no bound. In a front of all zeros
// every stack is both empty and full and no address is in range: that is the closed front.
#pragma once

#include <tuple>

#include "heap/zone.hpp"

namespace hugeslab::heap {

class Node;

struct alignas(kCacheLine) Front {
  struct Stack {
    // Changed only by the front's own CPU, or while the front is claimed or closed.
    Relaxed<uint32_t> top;
    // Anyone may move it, between the floor and the ceiling, even to below the top.
    Relaxed<uint32_t> limit;
  };
  // What the slow paths know of a stack.
  struct Bounds {
    uint16_t floor;
    uint16_t ceiling;
    Relaxed<uint16_t> swept_top;  // where the sweep last left the top, or 0 after a refill
  };

  void** slot(size_t position) { return reinterpret_cast<void**>(this) + position; }
  size_t count(unsigned tag) const { return stacks[tag].top - bounds[tag].floor; }
  size_t room(unsigned tag) const { return stacks[tag].limit - bounds[tag].floor; }
  size_t depth(unsigned tag) const { return bounds[tag].ceiling - bounds[tag].floor; }
  // kNoTag for an address outside the node.
  unsigned tag_of(const void* block) const {
    const size_t tile = (reinterpret_cast<uintptr_t>(block) >> kTileShift) - first_tile;
    return tile < tile_count ? tags[tile].get() : kNoTag;
  }
  // How many of the leading blocks have that tag, and are not watched.
  size_t count_alike(std::span<void* const> blocks, uint8_t tag) const {
    const auto [first, count, all] = std::tuple(first_tile, tile_count, tags);  // in registers
#pragma GCC unroll 4
    for (size_t at = 0; at < blocks.size(); ++at) {
      const size_t tile = (reinterpret_cast<uintptr_t>(blocks[at]) >> kTileShift) - first;
      if (tile >= count || all[tile].kind != tag) return at;
    }
    return blocks.size();
  }

  // All that the fast paths read. One test of the node's range stands for "not null", "ours",
  // "local", "started" and "not stopped".
  size_t first_tile = 0;  // address >> kTileShift
  size_t tile_count = 0;
  const Tag* tags = nullptr;
  // For marking a block. Counted from the range's first tile, as if each zone's records began
  // there.
  size_t arena_tile = 0;
  uintptr_t arena_records = 0;
  uintptr_t grown_records = 0;
  Stack stacks[Tag::kWatched + kTagCount];  // those of watched tags stay zero, and so are full

  Node* node = nullptr;
  uint32_t cpu = 0;
  Relaxed<uint32_t> visits;  // to the runs
  Relaxed<uint32_t> hand;    // the class before the one that the sweep looks at
  Relaxed<uint64_t> refills;
  Relaxed<uint64_t> flushes;   // frees that found their stack full
  Relaxed<ptrdiff_t> granted;  // the bytes that the limits add up to
  Relaxed<ptrdiff_t> share;    // Node::share_of(), a few visits ago
  // The thread that has it for one operation of the portable front.
  std::atomic<void*> claimant = nullptr;
  // Blocks that this CPU has taken from the zones, less those that it has given; and those that
  // `free` has marked. Only the difference of their sums over the node means anything.
  Relaxed<size_t> out[kTagCount];
  Relaxed<size_t> marked[kTagCount];
  Bounds bounds[kTagCount] = {};
};

}  // namespace hugeslab::heap
