// A core's front: a stack of free blocks for each size class, all from the core's own node.
//
// The stacks follow this struct in memory, and positions in them are counted in pointers from its
// start. The word under each stack stays null, so a pop needs no bound. In a front of all zeros
// every stack is both empty and full and no address is in range: that is the closed front.
#pragma once

#include "heap/zone.hpp"

namespace hugeslab::heap {

class Node;

// A further stack, where blocks of other nodes wait to go home together. No slab has this tag.
inline constexpr unsigned kOutbox = kTagCount;

struct alignas(kCacheLine) Front {
  struct Stack {
    // Changed only by the front's own CPU, or while the front is claimed.
    Relaxed<uint32_t> top;
    // Anyone may move it, between the floor and the ceiling, even to below the top.
    Relaxed<uint32_t> limit;
  };
  struct Bounds {
    uint32_t floor;
    uint32_t ceiling;
  };
  struct Trend {
    Relaxed<bool> overflowed;     // the direction of the last miss
    Relaxed<uint32_t> streak;     // scattered flushes to the slabs, in a row
    Relaxed<uint32_t> shed_room;  // comes back at once if the class is wanted again
  };

  void** slot(size_t position) { return reinterpret_cast<void**>(this) + position; }
  size_t count(unsigned stack) const { return stacks[stack].top - bounds[stack].floor; }
  size_t room(unsigned stack) const { return stacks[stack].limit - bounds[stack].floor; }
  // kNoTag for an address outside the node.
  Tag tag_of(const void* block) const {
    const size_t slab = (reinterpret_cast<uintptr_t>(block) >> kSlabShift) - first_slab;
    return slab < slab_count ? tags[slab] : kNoTag;
  }

  // All that the fast paths read. One test of the node's range stands for "not null", "ours",
  // "local", "started" and "not stopped".
  size_t first_slab = 0;  // address >> kSlabShift
  size_t slab_count = 0;
  const Tag* tags = nullptr;
  Stack stacks[kOutbox + 1];

  Node* node = nullptr;
  uint32_t cpu = 0;
  bool away = false;  // the CPU's own node has no part of the arena
  // The thread that has stopped it, for a drain or for one operation of the portable front.
  std::atomic<void*> claimant = nullptr;
  Bounds bounds[kOutbox + 1] = {};

  // The limits follow demand, within the node's budget for a front.
  Relaxed<size_t> granted_bytes;
  Relaxed<uint32_t> next_victim;
  Trend trends[kLastClass + 1];

  Habits habits[2];  // for the node's arena and for its growth
  Relaxed<uint64_t> refills;
  Relaxed<uint64_t> flushes;
};

}  // namespace hugeslab::heap
