// A core's front: a stack of free blocks for each size class, all from the core's own node.
//
// The stacks follow this struct in memory, and positions in them are counted in pointers from its
// start. The word under each stack stays null, so a pop needs no bound. In a front of all zeros
// every stack is both empty and full and no address is in range: that is the closed front.
#pragma once

#include "heap/space.hpp"

namespace hugeslab::heap {

class Node;

struct alignas(kCacheLine) Front {
  struct Stack {
    // Changed only by the front's own CPU, or while the front is claimed.
    Relaxed<uint32_t> top;
    // Anyone may move it, between the floor and the ceiling, even to below the top.
    Relaxed<uint32_t> limit;
  };
  // What the slow paths know of a stack.
  struct Class {
    uint32_t floor;
    uint32_t ceiling;
    Relaxed<uint32_t> swept_top;  // where the sweep last found the top, or 0
    // Blocks in a series. These may wrap around, which only starts a new one.
    Relaxed<uint32_t> refilled;  // since the last flush
    Relaxed<uint32_t> flushed;   // since the last refill
    // What the last flush found, if no refill has followed it.
    Relaxed<bool> is_scattered;
    Relaxed<bool> feeds_pool;  // another core had taken the blocks
  };

  void** slot(size_t position) { return reinterpret_cast<void**>(this) + position; }
  size_t count(unsigned tag) const { return stacks[tag].top - classes[tag].floor; }
  size_t room(unsigned tag) const { return stacks[tag].limit - classes[tag].floor; }
  // kNoTag for an address outside the node.
  Tag tag_of(const void* block) const {
    const size_t tile = (reinterpret_cast<uintptr_t>(block) >> kTileShift) - first_tile;
    return tile < tile_count ? tags[tile] & ~kWatched : kNoTag;
  }

  // All that the fast paths read. One test of the node's range stands for "not null", "ours",
  // "local", "started" and "not stopped".
  size_t first_tile = 0;  // address >> kTileShift
  size_t tile_count = 0;
  const Tag* tags = nullptr;
  Stack stacks[kWatched + kTagCount];  // those of watched tags stay zero, and so are full

  Node* node = nullptr;
  uint32_t cpu = 0;
  bool away = false;  // the CPU's own node has no part of the arena
  // The thread that has stopped it, for a drain or for one operation of the portable front.
  std::atomic<void*> claimant = nullptr;
  Relaxed<uint64_t> refills;
  Relaxed<uint64_t> flushes;
  Class classes[kTagCount] = {};

  // For front_policy.hpp.
  Relaxed<size_t> budget;         // Node::front_budget(), as of the last sweep
  Relaxed<size_t> granted_bytes;  // what the limits add up to
  Relaxed<uint32_t> visits;       // to the runs; unlike the counts above, not to a pool
  Relaxed<uint32_t> hand;         // the class before the one that the sweep looks at next
  Relaxed<bool> is_starved;       // a limit was to rise, and the budget was spent

  Cursors cursors[2];  // for each zone of the node
};

}  // namespace hugeslab::heap
