#include "heap/node.hpp"

#include <new>
#include <string>

#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kMaxFrontBudget = 32 * MiB;
constexpr size_t kMaxBatchBytes = 64 * KiB;
constexpr size_t kOutboxSlots = 32;

// How deep a front's stack can get. Where many cores share a small arena, `shrink` halves it.
size_t stack_slots(unsigned stack, unsigned shrink) {
  if (stack == kOutbox) return kOutboxSlots;
  if (!is_small(stack)) return 0;
  const size_t slots = std::clamp<size_t>(4 * MiB / kClasses[stack].size, 32, 256);
  return std::max<size_t>(slots >> shrink, 2);
}

size_t front_bytes(unsigned shrink) {
  size_t slots = 0;
  for (unsigned stack = 0; stack <= kOutbox; ++stack) slots += 1 + stack_slots(stack, shrink);
  return sizeof(Front) + slots * sizeof(void*);
}

}  // namespace

Node* Node::create(const NodeMemory& memory, std::span<Front*> fronts, const Options& options) {
  char* const start = memory.arena.data();
  const size_t bytes = memory.arena.size();
  const size_t slabs = bytes / kSlabSize;

  Layout layout(start);
  Tag* const tags = layout.take<Tag>(slabs);
  Node* const node = new (layout.take<Node>(1)) Node();
  node->id = memory.id;
  node->front_count = fronts.size();
  const size_t fence = options.fence_bytes != 0 ? options.fence_bytes / kSlabSize : kNoFence;
  node->arena.place(layout, layout, slabs, node->usage, fence);
  node->arena.locate(start, tags);
  if (memory.reserve_bytes != 0 &&
      !node->growth.place({start - memory.reserve_bytes, start}, node->usage, options.growth)) {
    throw_errno("can't map the metadata for growth");
  }

  unsigned shrink = 0;
  while (shrink < 7 && front_bytes(shrink) * fronts.size() > bytes / 16) ++shrink;
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    const size_t size = kClasses[tag].size;
    const size_t batch =
        std::clamp<size_t>(std::min(kMaxBatchBytes, node->front_budget() / 32) / size, 1,
                           std::min<size_t>(Pool::kMaxBatch, stack_slots(tag, shrink) / 2));
    const size_t places = std::min<size_t>(bytes / 512 / (batch * size), Pool::kMaxPlaces);
    node->pools[tag].place(layout, places, batch);
  }

  char* const first_front = layout.end(kCacheLine);
  const size_t needed =
      first_front - start + round_up(front_bytes(shrink), kCacheLine) * fronts.size();
  node->metadata_slabs = ceil_div(needed, kSlabSize);
  if (node->metadata_slabs >= slabs) {
    throw Error("the fronts of " + std::to_string(fronts.size()) + " CPUs leave no room on node " +
                std::to_string(memory.id) + ". Make the arena larger.");
  }
  for (Front*& front : fronts) front = node->place_front(layout, shrink);
  node->arena.add(node->metadata_slabs, slabs - node->metadata_slabs);
  return node;
}

Front* Node::place_front(Layout& layout, unsigned shrink) {
  auto* const front = new (layout.take<char>(front_bytes(shrink))) Front();
  front->node = this;

  char* const lowest = (growth.reserved_bytes() != 0 ? growth.zone : arena).address_of(0);
  front->first_slab = reinterpret_cast<uintptr_t>(lowest) >> kSlabShift;
  front->slab_count = (arena.address_of(arena.slab_count()) - lowest) / kSlabSize;
  front->tags =
      reinterpret_cast<Tag*>(arena.address_of(0)) - (arena.address_of(0) - lowest) / kSlabSize;

  uint32_t floor = sizeof(Front) / sizeof(void*);
  for (unsigned stack = 0; stack <= kOutbox; ++stack) {
    const uint32_t ceiling = floor + stack_slots(stack, shrink);
    front->bounds[stack] = {floor, ceiling};
    front->stacks[stack].top = floor;
    front->stacks[stack].limit = floor;
    floor = ceiling + 1;
  }
  return front;
}

// The growth's metadata is not in the arena, so it is left untouched until there is any growth.
size_t Node::take_blocks(unsigned tag, void** out, size_t wanted, Front* front) {
  Habits* const habits = front ? &front->habits[0] : nullptr;
  size_t got = arena.take_blocks(tag, out, wanted, habits);
  if (got == 0 && evict_next_large()) got = arena.take_blocks(tag, out, wanted, habits);
  if (got != 0 || growth.bytes() == 0) return got;
  return growth.zone.take_blocks(tag, out, wanted, front ? &front->habits[1] : nullptr);
}

size_t Node::give_blocks(void* const* blocks, size_t count) {
  size_t done = 0;
  while (done < count && contains(blocks[done])) {
    done += zone_with(blocks[done]).give_blocks(blocks + done, count - done);
  }
  return done;
}

void Node::empty_pools() {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    Pool& pool = pools[tag];
    const auto give = [&](void** batch) { return give_blocks(batch, pool.batch()) != 0; };
    // Bounded, because other cores may be filling it.
    for (unsigned place = 0; place < Pool::kMaxPlaces && pool.get(give);) ++place;
  }
}

void Node::share_current_runs(Front& front) {
  arena.share_current_runs(front.habits[0]);
  growth.zone.share_current_runs(front.habits[1]);
}

void Node::advertise_free_slabs() {
  arena.advertise_free_slabs();
  if (growth.bytes() != 0) growth.zone.advertise_free_slabs();
}

size_t Node::front_budget() const {
  return std::min(bytes() / 8 / std::max<size_t>(front_count, 1), kMaxFrontBudget);
}

}  // namespace hugeslab::heap
