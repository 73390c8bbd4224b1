// What a heap does when a node's slabs can't serve a request, from the cheapest remedy up.
// Only here, and only after the quiet remedies, may it enter the kernel or wait.
#include <sys/syscall.h>
#include <unistd.h>

#include <bitset>
#include <cerrno>
#include <chrono>

#include "heap/heap.hpp"

namespace hugeslab::heap {
namespace {

// The fence interrupts every core that runs the process, isolated ones too.
constexpr int64_t kDrainIntervalNs = 1'000'000;

// How long to wait for blocks that another thread is moving, before failing without them. A drain
// of many deep fronts takes longer, so naps during which it gets on count only towards the second.
constexpr int64_t kNapNs = 100'000;
constexpr unsigned kMaxIdleNaps = 200;
constexpr unsigned kMaxNaps = 10'000;

// A node that stays full is searched again only after this many small requests have spilled.
constexpr unsigned kSpillsPerReclaim = 64;

int64_t now_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

// The raw call, because nanosleep() is a cancellation point.
void nap(int64_t ns) {
  const timespec time = {.tv_sec = 0, .tv_nsec = ns};
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, nullptr);
}

bool holds_blocks(const Front& front) {
  for (unsigned stack = 0; stack <= kOutbox; ++stack) {
    if (front.count(stack) != 0) return true;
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
    block = take_anywhere(own, request);
    if (block == nullptr) {
      drain(false);
      block = take_anywhere(own, request);
    }
    if (block == nullptr) block = grow(own, request);
    if (block == nullptr) {  // failing for want of patience would make the cap inexact
      drain(true);
      await_drains();
      for (Node* node : nodes()) node->advertise_free_slabs();
      block = take_anywhere(own, request);
    }
  }

  if (block == nullptr) {
    events.failures.add(1);
  } else if (Node* node = node_of(block); request.node == nullptr && (node != &own || front.away)) {
    node->spills.add(1);
  }
  errno = saved_errno;
  return block;
}

// Without the kernel: the own node with its caches emptied, then the others.
void* Heap::take_anywhere(Node& own, const Request& request) {
  reclaim_quietly(own);
  void* block = take(own, request);
  if (block != nullptr) return block;
  block = spill(own, request, false);
  if (block == nullptr) return spill(own, request, true);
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

void* Heap::grow(Node& own, const Request& request) {
  const unsigned tag = tag_for(request.size, request.alignment);
  const size_t slabs = tag == kLargeTag ? slabs_for(request.size) : kClasses[tag].slabs;
  // Other threads may take what this one adds.
  while (own.growth.grow(slabs, ceil_div(request.headroom, kSlabSize), request.alignment)) {
    if (void* block = take(own, request.roomy())) return block;
    if (void* block = take(own, request)) return block;
  }
  return nullptr;
}

// All that can be had without stopping anyone: this CPU's front, the node's caches, current runs.
void Heap::reclaim_quietly(Node& node) {
  reclaimers_.fetch_add(1);
  node.evict_large();
  Front& front = fronts_.here();
  for (unsigned stack = front.node == &node ? 1 : kOutbox; stack <= kOutbox; ++stack) {
    // Bounded, because other threads of this CPU may be filling it.
    size_t rounds = ceil_div(front.count(stack), Pool::kMaxBatch);
    while (rounds-- != 0 && flush(front, stack, Pool::kMaxBatch)) continue;
  }
  node.empty_pools();
  for (Front* each : fronts_.all()) {
    if (each->node == &node) node.share_current_runs(*each);
  }
  reclaimers_.fetch_sub(1);
}

// Empties every front. Their threads use the slabs meanwhile, and wait for nothing.
void Heap::drain(bool wait_for_turn) {
  const auto fronts = fronts_.all();
  if (std::ranges::none_of(fronts, [](Front* front) { return holds_blocks(*front); })) return;

  const int64_t turn = next_drain_ns_;
  if (const int64_t early = turn - now_ns(); early > 0) {
    if (!wait_for_turn) return;
    nap(std::min(early, kDrainIntervalNs));
  }
  reclaimers_.fetch_add(1);
  std::bitset<kMaxCpus> stopped;
  // Whoever loses the turn leaves the work to the winner.
  if (next_drain_ns_.replace(turn, now_ns() + kDrainIntervalNs)) {
    for (Front* front : fronts) stopped[front->cpu] = holds_blocks(*front) && fronts_.stop(*front);
  }
  // Until the fence, a section that found the front before it was stopped may still commit.
  const bool fenced = stopped.any() && fronts_.fence();
  for (Front* front : fronts) {
    if (!stopped[front->cpu]) continue;
    for (unsigned stack = 1; fenced && stack <= kOutbox; ++stack) {
      // The top first: a fork in between then loses the blocks, instead of having them twice.
      const uint32_t floor = front->bounds[stack].floor;
      const uint32_t top = front->stacks[stack].top.exchange(floor);
      give_to_slabs(front->slot(floor + 1), top - floor);
      drained_stacks_.bump();
    }
    fronts_.restart(*front);
  }
  reclaimers_.fetch_sub(1);
  if (fenced) events.drains.add(1);
}

void Heap::await_drains() const {
  for (unsigned naps = 0, idle = 0; naps < kMaxNaps && idle < kMaxIdleNaps; ++naps) {
    if (reclaimers_.load() <= 0) return;
    const unsigned before = drained_stacks_;
    nap(kNapNs);
    idle = drained_stacks_ == before ? idle + 1 : 0;
  }
}

size_t Heap::trim() {
  // The arena itself is never purged, so without growth there is nothing to gain.
  if (std::ranges::all_of(nodes(), [](Node* node) { return node->growth.bytes() == 0; })) return 0;
  const int saved_errno = errno;
  drain(true);
  size_t returned = 0;
  for (Node* node : nodes()) {
    reclaim_quietly(*node);
    returned += node->growth.shrink(0, node->growth.zone.slab_count());
  }
  errno = saved_errno;
  return returned;
}

}  // namespace hugeslab::heap
