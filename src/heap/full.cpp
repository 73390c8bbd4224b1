// What a heap does when a node's zones can't serve a request, from the cheapest remedy up.
// Only after the quiet remedies may it enter the kernel or wait.
#include <bitset>
#include <cerrno>
#include <cstring>

#include "heap/heap.hpp"

namespace hugeslab::heap {
namespace {

// A drain interrupts every core that runs the process, isolated ones too.
constexpr int64_t kDrainIntervalNs = 1'000'000;

// A node that stays full is searched again only after this many small requests have spilled.
constexpr unsigned kSpillsPerReclaim = 64;

// More than any address space has: the program is probing, and the heap is not to blame.
constexpr size_t kAbsurdBytes = size_t{1} << 47;

bool holds_blocks(const Front* front) {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    if (front->count(tag) != 0) return true;
  }
  return false;
}

}  // namespace

void* Heap::allocate_when_full(const Request& request) {
  const int saved_errno = errno;
  const Front& front = fronts_.here();
  Node& own = request.node != nullptr ? *request.node : *front.node;
  const auto could_hold = [&](const Node* node) {
    return std::max(slabs_for(request.size), request.alignment / kSlabSize / 2) <=
           std::max(node->arena.slab_count(), node->growth.zone.slab_count());
  };

  void* block = nullptr;
  if (const unsigned left = own.spills_before_reclaim; left != 0 && request.size <= kMaxSmall) {
    own.spills_before_reclaim = left - 1;
    block = spill(own, request, false);
  }
  if (block == nullptr && std::ranges::any_of(nodes(), could_hold)) {
    block = take_anywhere(own, request, true);
    const auto is_served = [&] { return (block = take_anywhere(own, request, false)) != nullptr; };
    if (const uint64_t ticket = block == nullptr ? turn_.take(is_served) : 0; ticket != 0) {
      if (!is_served()) block = make_room(own, request);
      turn_.end(ticket, block != nullptr);
    }
  }

  if (block == nullptr) {
    events.failures.note();
    const size_t bytes = std::max(request.size, request.alignment);
    if (bytes < kAbsurdBytes) events.announce(events.failures, bytes);
  } else if (Node* node = node_of(block); request.node == nullptr && (node != &own || front.away)) {
    node->spills.add(1);
  }
  events.announce(events.growths, request.size);
  errno = saved_errno;
  return block;
}

// With the turn.
void* Heap::make_room(Node& own, const Request& request) {
  empty_caches();
  turn_.await_reclaimers();
  if (void* block = take_anywhere(own, request, false)) return block;
  if (void* block = grow(own, request)) return block;
  for (Node* node : nodes()) node->advertise_free_space();
  if (void* block = take_anywhere(own, request, false)) return block;
  for (Node* node : nodes()) {
    if (request.node != nullptr && node != &own) continue;
    if (void* block = take_larger(*node, request, kMaxSmall)) return block;
  }
  return nullptr;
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

// A free block of a larger class.
void* Heap::take_larger(Node& node, const Request& request, size_t most_bytes) {
  for (unsigned tag = tag_for(request.size, request.alignment) + 1;
       tag <= kLastClass && kClasses[tag].size <= most_bytes; ++tag) {
    if (kClasses[tag].size % request.alignment != 0) continue;
    if (void* block = node.take_from_open_run(tag)) {
      return request.zeroed ? std::memset(block, 0, kClasses[tag].size) : block;
    }
  }
  return nullptr;
}

void* Heap::grow(Node& own, const Request& request) {
  if (tag_for(request.size, request.alignment) == kLargeTag) {
    void* const block = own.growth.grow_for_large(
        slabs_for(request.size), ceil_div(request.headroom, kSlabSize), request.alignment);
    if (block != nullptr) events.growths.note();
    return block;
  }
  // Other threads may take what this one adds.
  while (own.growth.grow()) {
    events.growths.note();
    if (void* block = take(own, request)) return block;
  }
  return nullptr;
}

void Heap::empty_caches() {
  const int saved_errno = errno;
  turn_.reclaiming([&] { drain(); });
  for (Node* node : nodes()) reclaim_quietly(*node);
  errno = saved_errno;
}

// All that can be had without stopping anyone: this CPU's front, the node's pools, current runs.
void Heap::reclaim_quietly(Node& node) {
  turn_.reclaiming([&] {
    Front& front = fronts_.here();
    for (unsigned tag = 1; tag <= kLastClass && front.node == &node; ++tag) {
      // Bounded, because other threads of this CPU may be filling it.
      void* batch[Pool::kMaxBatch];
      for (size_t rounds = ceil_div(front.count(tag), std::size(batch)); rounds != 0; --rounds) {
        const size_t count = std::min(front.count(tag), std::size(batch));
        if (fronts_.pop_batch(front, tag, batch, count)) node.give_blocks(tag, {batch, count});
      }
    }
    node.empty_pools();
    for (Front* each : fronts_.all()) {
      if (each->node == &node) node.share_current_runs(*each);
    }
  });
}

// Empties every front. Their threads use the runs meanwhile, and wait for nothing.
void Heap::drain() {
  const auto fronts = fronts_.all();
  if (std::ranges::none_of(fronts, holds_blocks)) return;
  if (const int64_t early = next_drain_ns_ - os::now_ns(); early > 0) {
    os::nap(std::min(early, kDrainIntervalNs));
  }
  next_drain_ns_ = os::now_ns() + kDrainIntervalNs;

  std::bitset<kMaxCpus> stopped;
  for (Front* front : fronts) stopped[front->cpu] = holds_blocks(front) && fronts_.stop(*front);
  // Until then, a section that found the front before it was stopped may still commit.
  const bool quiet = stopped.any() && fronts_.end_sections();
  for (Front* front : fronts) {
    if (!stopped[front->cpu]) continue;
    for (unsigned tag = 1; quiet && tag <= kLastClass; ++tag) {
      if (front->count(tag) == 0) continue;
      // The top first: a fork in between then loses the blocks, instead of having them twice.
      const uint32_t floor = front->classes[tag].floor;
      const uint32_t top = front->stacks[tag].top.exchange(floor);
      front->node->give_blocks(tag, {front->slot(floor + 1), top - floor});
      turn_.note_progress();
    }
    fronts_.restart(*front);
  }
  if (quiet) events.drains.add(1);
}

size_t Heap::trim() {
  // The arena itself is never purged, so without growth there is nothing to gain.
  size_t before = 0;
  for (const Node* node : nodes()) before += node->growth.bytes();
  if (before == 0) return 0;
  empty_caches();
  size_t after = 0;
  for (Node* node : nodes()) {
    node->growth.shrink(0);
    after += node->growth.bytes();
  }
  return less(before, after);
}

}  // namespace hugeslab::heap
