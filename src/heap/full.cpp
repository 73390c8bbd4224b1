// What a heap does when a node's zones can't serve a request, from the cheapest remedy up, and how
// it takes back what caches hold. Any number of threads may be here, and none waits for another.
#include <bitset>

#include "heap/heap.hpp"
#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

// A node that stays full is searched again only after this many small requests have spilled.
constexpr unsigned kSpillsPerReclaim = 64;

// More than any address space has: the program is probing, and the heap is not to blame.
constexpr size_t kAbsurdBytes = size_t{1} << 47;

bool holds_blocks(const Front& front) {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    if (front.count(tag) != 0) return true;
  }
  return false;
}

}  // namespace

void* Heap::allocate_when_full(const Request& request) {
  const os::KeepErrno keep_errno;
  const Shape::Cpu cpu = cpus_[fronts_.cpu()];
  Node& own = request.node != nullptr ? *request.node : *nodes_[cpu.node];
  const size_t bytes = std::max(request.size, request.alignment / 2);
  const auto could_hold = [&](const Node* node) {
    return bytes / kTileSize <= std::max(node->arena.tile_count(), node->growth.zone.tile_count());
  };
  void* const block = std::ranges::any_of(nodes(), could_hold) ? make_room(own, request) : nullptr;

  if (block == nullptr) {
    events.failures.note();
    if (bytes < kAbsurdBytes / 2)
      events.announce(events.failures, std::max(bytes, request.alignment));
  } else if (Node* node = node_of(block); request.node == nullptr && (node != &own || cpu.away)) {
    note_spill(*node, 1, request.size);
  }
  events.announce(events.growths, request.size);
  return block;
}

void* Heap::make_room(Node& own, const Request& wanted) {
  Request request = wanted;
  request.headroom = 0;
  void* block = nullptr;
  if (const unsigned left = own.spills_before_reclaim; left != 0 && request.size <= kMaxSmall) {
    own.spills_before_reclaim = left - 1;
    block = spill(own, request, false);
  }
  // Caches are emptied to keep a heap from growing, not to keep it from growing more.
  const bool has_grown = own.growth.bytes() != 0;
  if (block == nullptr)
    block = has_grown ? spill(own, request, false) : take_anywhere(own, request, true);
  if (block == nullptr && !has_grown) {
    drain();
    block = take_anywhere(own, request, false);
  }
  if (block == nullptr && wanted.headroom != 0) block = grow(own, wanted);
  if (block == nullptr) block = grow(own, request);
  // Others may take what this thread gives back, and have given it back again by the next try.
  for (size_t tries = 3, before = kNone;
       block == nullptr && tries-- != 0 && own.growth.bytes() != before;) {
    before = own.growth.bytes();
    block = last_resort(own, request);
  }
  return block;
}

// Whatever growth is free may be what keeps the process at a limit on its memory.
void* Heap::last_resort(Node& own, const Request& request) {
  trim();
  if (events.on_full != nullptr) events.on_full(*this);
  for (Node* node : nodes()) {
    node->arena.space.map().advertise_all(0, node->arena.tile_count());
    if (node->growth.bytes() != 0) node->growth.open_all();
  }
  void* block = take_anywhere(own, request, false);
  if (block == nullptr) block = grow(own, request);
  for (Node* node : nodes()) {
    if (block == nullptr && (request.node == nullptr || node == &own))
      block = take_larger(*node, request, kMaxSmall);
  }
  return block;
}

// Without the kernel: the own node, with its caches emptied if `reclaim`, then the others.
void* Heap::take_anywhere(Node& own, const Request& request, bool reclaim) {
  if (reclaim) reclaim_quietly(own);
  if (void* block = take(own, request)) return block;
  if (void* block = take_larger(own, request, 2 * std::min(request.size, kMaxSmall))) return block;
  void* const block = spill(own, request, false);
  if (block == nullptr) return reclaim ? spill(own, request, true) : nullptr;
  own.spills_before_reclaim = kSpillsPerReclaim;
  return block;
}

// One block at a time and never into a front, which holds only local blocks.
void* Heap::spill(Node& own, const Request& request, bool reclaim) {
  const size_t start = std::ranges::find(nodes(), &own) - nodes().begin();
  for (size_t step = 1; step < node_count_ && request.node == nullptr; ++step) {
    Node& other = *nodes_[(start + step) % node_count_];
    if (reclaim) reclaim_quietly(other);
    if (void* block = take(other, request)) return block;
  }
  return nullptr;
}

// A block of another class that holds the request. A round one may be the smaller.
void* Heap::take_larger(Node& node, const Request& request, size_t most_bytes) {
  const bool promised = std::has_single_bit(request.size) && request.size <= kSlabSize;
  const size_t alignment = std::max(request.alignment, promised ? request.size : 0);
  void* block = nullptr;
  for (unsigned tag = std::max(tag_for(request.size, alignment) - 1, 1U);
       tag <= kLastClass && kClasses[tag].size <= most_bytes; ++tag) {
    if (kClasses[tag].size < request.size || kClasses[tag].alignment() < alignment) continue;
    if (node.take_blocks(tag, {&block + 1, 1, fronts_.cpu()}) != 0) {
      count(node, tag, 1);
      return block;
    }
  }
  return nullptr;
}

void* Heap::grow(Node& own, const Request& request) {
  Growth& growth = own.growth;
  const unsigned tag = tag_for(request.size + request.headroom, request.alignment);
  const LargeRequest large(request);
  const size_t tiles = tag == kLargeTag ? large.tiles + large.spare : 1;
  // Other threads may take what this one adds for a run.
  while (true) {
    const Growth::SuperSlabs mapped = growth.map(Growth::end_for(tag), tiles, request.alignment);
    if (mapped.count == 0) return nullptr;
    events.growths.note();
    // Threads that grow at once would each add their own, though the first have added enough.
    if (void* block = growth.has_surplus() ? take(own, request) : nullptr) {
      growth.unmap(mapped);
      return block;
    }
    if (tag == kLargeTag) {
      count(own, kLargeTag, large_count(large.coloured));
      const size_t first = growth.add_and_keep(mapped, tiles, request.alignment <= kTileSize);
      return growth.zone.make_large(first, large.tiles, large.spare, large.coloured);
    }
    growth.add(mapped);
    if (void* block = take(own, request)) return block;
  }
}

// After a block has gone back to the node's growth.
void Heap::give_growth_back(Node& node) {
  if (node.growth.has_thinned_out()) drain();
  node.growth.purge_if_idle();
}

// All that can be had without stopping anyone: this CPU's front, and the node's pools. The loops
// are bounded, because other threads may be filling them.
void Heap::reclaim_quietly(Node& node) {
  Front* const front = fronts_.of(fronts_.cpu());
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    void* block = nullptr;
    size_t left = front != nullptr && front->node == &node ? front->count(tag) : 0;
    while (left-- != 0 && fronts_.pop_batch(*front, tag, &block, 1)) give(node, tag, {&block, 1});
    Pool& pool = node.pools[tag];
    const auto use = [&](void** batch) {
      give(node, tag, {batch, pool.batch()});
      return true;
    };
    for (left = Pool::kMaxPlaces; left != 0 && pool.get(use);) --left;
  }
}

// Empties this process's fronts and the pools. Threads use the runs meanwhile.
void Heap::drain() {
  const os::KeepErrno keep_errno;
  for (Node* node : nodes()) reclaim_quietly(*node);
  std::bitset<kMaxCpus> closed;
  for (unsigned cpu = 0; cpu < fronts_.cpus(); ++cpu) {
    Front* const front = fronts_.of(cpu);
    closed[cpu] = front != nullptr && holds_blocks(*front) && fronts_.close(*front);
  }
  // Until then, a section that found a front before it was closed may still commit.
  const bool quiet = closed.any() && fronts_.end_sections();
  for (unsigned cpu = 0; cpu < fronts_.cpus(); ++cpu) {
    Front* const front = fronts_.of(cpu);
    if (front == nullptr) continue;
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      if (front->room(tag) != 0) front->node->seats.set_room(*front, tag, 0);
      void* block = nullptr;
      size_t left = quiet && closed[cpu] ? front->count(tag) : 0;
      while (left-- != 0 && (block = fronts_.steal(*front, tag)) != nullptr)
        give(*front->node, tag, {&block, 1});
    }
    if (closed[cpu]) fronts_.reopen(*front);
  }
  if (quiet) events.drains.add(1);
  for (Node* node : nodes()) {
    node->arena.recount_all();
    if (node->growth.bytes() != 0) node->growth.zone.recount_all();
  }
}

size_t Heap::trim() {
  const auto grown = [&] {
    size_t bytes = 0;
    for (const Node* node : nodes()) bytes += node->growth.bytes();
    return bytes;
  };
  // The arena itself is never purged, so without growth there is nothing to gain.
  const size_t before = grown();
  if (before == 0) return 0;
  drain();
  for (Node* node : nodes()) node->growth.trim();
  return less(before, grown());
}

// No section of a dead process can commit. A burier may die too, so each block leaves its stack
// before it is given, and the seat is vacated last.
void Heap::bury(unsigned member) {
  for (Node* node : nodes()) {
    for (size_t seat = 0; seat < node->seats.count(); ++seat) {
      if (!node->seats.is_taken_by(seat, member)) continue;
      Front* const front = node->seats.front(seat);
      for (unsigned tag = 1; front != nullptr && tag <= kLastClass; ++tag) {
        if (front->room(tag) != 0) node->seats.set_room(*front, tag, 0);
        while (front->count(tag) != 0)
          give(*node, tag, {front->slot(front->stacks[tag].top.add(-1) + 1), 1});
      }
      if (front != nullptr) front->claimant = nullptr;
      node->seats.vacate(seat);
    }
  }
}

uint64_t Heap::members() const {
  uint64_t all = 0;
  for (const Node* node : nodes()) all |= node->seats.members();
  return all;
}

}  // namespace hugeslab::heap
