// The slow paths of a heap with room. Each does at most a batch's worth of work.
//
// A front may decline any operation: the thread was moved or preempted, or a drain has the front.
// Nothing is tried again. The blocks go to their runs, which never decline.
#include "heap/heap.hpp"

#include <cstring>

#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kMaxRefill = full_depth(1) / 2;
// Few, since each may make a run collect or retire.
constexpr size_t kSweptBlocks = 4;
constexpr unsigned kVisitsPerSweep = 16;
constexpr unsigned kRefillsPerTrade = 13;  // a prime, so that classes which take turns all get one

// A stack that misses gains a step of bytes. Where the front's share is used up, only a few misses
// do, and the sweep then takes as much from the others. So classes that miss often get deep stacks,
// and large blocks shallow ones.
void deepen(Front& front, unsigned tag) {
  const size_t room = front.room(tag);
  const ptrdiff_t share = front.share;
  const size_t step = std::clamp<size_t>(share / 32 * kClasses[tag].reciprocal >> 32, 1, room + 2);
  const auto bytes = static_cast<ptrdiff_t>(step * kClasses[tag].size);
  const bool may_exceed = front.refills % kRefillsPerTrade == 0 && bytes <= share;
  if (room == front.depth(tag) || front.granted + (may_exceed ? 0 : bytes) > share) return;
  front.node->seats.set_room(front, tag, std::min(room + step, front.depth(tag)));
}

}  // namespace

void Heap::build(const Shape& shape) {
  if (shape.nodes.size() > kMaxNodes) throw Error("an arena can span at most 64 nodes");
  for (size_t index = 0; index < shape.nodes.size(); ++index) {
    HUGESLAB_ASSERT(!shape.shared || shape.nodes[index].reserve_bytes == 0);
    Node::create(
        shape.nodes[index],
        {.cpus = static_cast<size_t>(std::ranges::count(shape.cpus, index, &Shape::Cpu::node)),
         .boundary_bytes = shape.boundary_bytes,
         .first_block_alignment = shape.first_block_alignment,
         .shared = shape.shared,
         .lazy = shape.lazy});
  }
  join(shape);
}

void Heap::join(const Shape& shape) {
  HUGESLAB_ASSERT(shape.member <= kNoMember && shape.nodes.size() <= kMaxNodes);
  node_count_ = std::ranges::transform(shape.nodes, nodes_, Node::at).out - nodes_;
  std::ranges::copy(shape.cpus, cpus_);
  member_ = shape.member;
  fronts_.reset(shape.cpus.size(), shape.rseq);
  if (shape.shared) bury(member_);
}

// Null if the CPU has none, and can't get one now.
Front* Heap::front_here() {
  const unsigned cpu = fronts_.cpu();
  if (Front* const front = fronts_.of(cpu)) [[likely]]
    return front;
  Node& node = *nodes_[cpus_[cpu].node];
  Front* const front = member_ != kNoMember ? node.seats.take(node, member_, cpu) : nullptr;
  if (front != nullptr && !fronts_.install(*front)) node.seats.vacate(*front);
  return fronts_.of(cpu);
}

// Blocks that have left the node's zones, or have come back.
void Heap::count(Node& node, unsigned tag, ptrdiff_t blocks) {
  Front& front = fronts_.open_here();
  if (front.node != &node || !fronts_.add(front, front.out[tag], blocks))
    node.usage.classes[tag].blocks.add(blocks);
}

void* Heap::allocate(const Request& request) {
  void* block = allocate_at_once(request);
  if (block == nullptr && request.headroom != 0) {
    Request bare = request;
    bare.headroom = 0;
    block = allocate_at_once(bare);
  }
  if (block == nullptr) block = allocate_when_full(request);
  if (block != nullptr && request.zeroed) node_of(block)->clear(block, usable_size(block));
  return block;
}

void* Heap::allocate_small(size_t size) {
  Front* const front = front_here();
  void* const block = front != nullptr ? pop_or_refill(*front, class_of(size)) : nullptr;
  return block != nullptr ? block : allocate({.size = size});
}

void* Heap::allocate_at_once(const Request& request) {
  const unsigned tag = tag_for(request.size + request.headroom, request.alignment);
  if (Front* const front = tag != kLargeTag ? front_here() : nullptr;
      front != nullptr && (request.node == nullptr || request.node == front->node)) {
    return pop_or_refill(*front, tag);
  }
  if (request.node != nullptr) return take(*request.node, request);
  const Shape::Cpu cpu = cpus_[fronts_.cpu()];
  void* const block = take(*nodes_[cpu.node], request);
  if (block != nullptr && cpu.away) note_spill(*nodes_[cpu.node], 1, request.size);
  return block;
}

// One block straight from a node's zones.
void* Heap::take(Node& node, const Request& request) {
  const unsigned tag = tag_for(request.size + request.headroom, request.alignment);
  void* block = nullptr;
  if (tag == kLargeTag) {
    block = node.take_large(request);
  } else {
    node.take_blocks(tag, {&block + 1, 1, fronts_.cpu()});
  }
  if (block != nullptr)
    count(node, tag, tag == kLargeTag ? large_count(LargeRequest(request).coloured) : 1);
  return block;
}

void Heap::note_spill(Node& node, size_t blocks, size_t request_bytes) {
  node.spills.add(blocks);
  events.spills.note();
  events.announce(events.spills, request_bytes);
}

void* Heap::pop_or_refill(Front& front, unsigned tag) {
  void* block = nullptr;
  return front.count(tag) != 0 && fronts_.pop_batch(front, tag, &block, 1) ? block
                                                                           : refill(front, tag);
}

// Returns one block and stacks the rest of a batch. That leaves half of the stack for frees.
void* Heap::refill(Front& front, unsigned tag) {
  Node& node = *front.node;
  Pool& pool = node.pools[tag];
  front.refills.bump();
  front.bounds[tag].swept_top = 0;
  pool.note_demand();
  deepen(front, tag);

  // A stack that is not empty has declined a pop, and would decline the batch as well.
  const size_t room = front.count(tag) == 0 ? front.room(tag) : 0;
  void* block = nullptr;
  const auto stack = [&](void** batch, size_t length) {
    block = batch[length - 1];
    return fronts_.push_batch(front, tag, batch, length - 1);
  };
  size_t got = pool.batch();
  if (room < got || !pool.get([&](void** batch) { return stack(batch, got); })) {
    void* batch[kMaxRefill];
    got =
        node.take_blocks(tag, {std::end(batch), std::max<size_t>(ceil_div(room, 2), 1), front.cpu});
    if (got == 0) return nullptr;
    // Each pop prefetches the fourth block from it.
    for (void* first : std::span(batch).last(std::min<size_t>(got, 5)))
      __builtin_prefetch(first, 1);
    count(node, tag, static_cast<ptrdiff_t>(got));
    if (!stack(std::end(batch) - got, got)) give(node, tag, {std::end(batch) - got, got - 1});
    sweep(front);
  }
  if (cpus_[front.cpu].away) note_spill(node, got, kClasses[tag].size);
  return block;
}

// A held block keeps its run from retiring, so nothing but this bit of the tag changes meanwhile.
void Heap::watch(const void* block, bool watched) {
  Node* const node = node_of(block);
  if (node == nullptr) return;
  const Zone& zone = node->zone_with(block);
  // A large block misses anyway.
  if (!is_small(zone.tag_of(block))) return;
  Relaxed<uint8_t>& kind = zone.tags()[zone.tile_of(block)].kind;
  if ((kind >= Tag::kWatched) == watched) return;
  watched ? kind.set_bits(Tag::kWatched) : kind.clear_bits(Tag::kWatched);
}

bool Heap::release(void* block) {
  Node* const node = node_of(block);
  if (node == nullptr) return false;
  Zone& zone = node->zone_with(block);
  const unsigned tag = zone.tag_of(block);
  if (!is_small(tag)) {
    count(*node, kLargeTag, -large_count(zone.give_large(block)));
  } else if (Front* const front = front_here(); front != nullptr && front->node == node) {
    overflow(block, *front, tag);
    return true;
  } else {
    give(*node, tag, {&block, 1});  // a front holds only local blocks
  }
  if (&zone != &node->arena) give_growth_back(*node);
  return true;
}

// All that try_mark() leaves: a run that does not collect or is another core's, packed marks, a
// thread that has moved, and misuse.
void Heap::overflow(void* block, Front& front, size_t tag) noexcept {
  Zone& zone = front.node->zone_with(block);
  const auto push = [&] {
    return front.count(tag) < front.room(tag) && fronts_.push_batch(front, tag, &block, 1);
  };
  if (push()) return;
  front.flushes.bump();
  // A core that frees what another has taken is a consumer, unless several are emptying that run.
  const Record& run = zone.records()[zone.run_of(block)];
  const bool emptying = run.cpu == Record::kSeveralCpus && run.held.load(std::memory_order_relaxed);
  if (run.cpu != front.cpu && !emptying && pass_to_pool(front, tag) && push()) return;
  count(*front.node, tag, -1);
  if (!zone.give(block, tag, front.cpu)) return;
  sweep(front);
  if (&zone != &front.node->arena) give_growth_back(*front.node);
}

// True if the stack may now have room.
bool Heap::pass_to_pool(Front& front, unsigned tag) {
  Pool& pool = front.node->pools[tag];
  if (pool.is_idle()) return false;
  if (front.count(tag) < pool.batch()) {
    deepen(front, tag);
    return true;
  }
  return pool.put([&](void** batch) { return fronts_.pop_batch(front, tag, batch, pool.batch()); });
}

void Heap::after_last_mark(void* block, Front& front, size_t tag, Record& run) noexcept {
  Zone& zone = front.node->zone_with(block);
  zone.recount(&run - zone.records(), tag);
  sweep(front);
  if (&zone != &front.node->arena) give_growth_back(*front.node);
}

void Heap::give(Node& node, unsigned tag, std::span<void* const> blocks) {
  count(node, tag, -std::ssize(blocks));
  const unsigned cpu = fronts_.cpu();
  for (void* block : blocks) node.zone_with(block).give(block, tag, cpu);
}

// Visits to the runs pay for a look at one class, so this needs no thread and no clock. While the
// front is over its share, each of them does.
void Heap::sweep(Front& front) {
  Node& node = *front.node;
  if (front.visits.bump() % kVisitsPerSweep == 0) {
    front.share = node.share_of(front);
  } else if (front.granted <= front.share) {
    return;
  }
  const unsigned tag = 1 + front.hand % kLastClass;

  Pool& pool = node.pools[tag];
  if (pool.is_idle() && front.count(tag) == 0) {  // its blocks leave by the stack
    pool.get([&](void** batch) { return fronts_.push_batch(front, tag, batch, pool.batch()); });
  }
  // A limit falls no faster than its blocks leave, so that the limits bound what is cached.
  const bool idle = front.bounds[tag].swept_top == front.stacks[tag].top;
  if (const size_t room = front.room(tag); room != 0 && (idle || front.granted > front.share)) {
    const size_t least = std::min(less(front.count(tag), kSweptBlocks), room);
    node.seats.set_room(front, tag, std::max(room - ceil_div(room, 4), least));
  }
  void* blocks[kSweptBlocks];
  const size_t excess = std::min(less(front.count(tag), front.room(tag)), kSweptBlocks);
  if (excess != 0 && fronts_.pop_batch(front, tag, blocks, excess)) {
    give(node, tag, {blocks, excess});
  } else {
    pool.note_sweep();
    front.hand = tag;
  }
  front.bounds[tag].swept_top = front.stacks[tag].top;
}

bool Heap::owns(const void* address) const {
  const Node* const node = node_of(address);
  return node != nullptr && (node->arena.contains(address) ||
                             node->growth.is_mapped(node->growth.zone.tile_of(address)));
}

size_t Heap::usable_size(const void* block) const {
  Node* const node = node_of(block);
  return node != nullptr ? node->zone_with(block).usable_size(block) : 0;
}

bool Heap::resize(void* block, size_t size) {
  Node& node = *node_of(block);
  Zone& zone = node.zone_with(block);
  if (zone.tag_of(block) != kLargeTag) return suits_small(zone.usable_size(block), size);
  if (&zone == &node.arena) return zone.resize_large(block, size);

  const os::KeepErrno keep_errno;
  if (zone.resize_large(block, size)) {
    give_growth_back(node);
    return true;
  }
  const Large large = zone.large_at(zone.tile_of(block));
  const size_t more = less(large_tiles(size, large.coloured), large.tiles);
  if (!node.growth.extend(zone.tile_of(block) + large.tiles, more)) return false;
  events.growths.note();
  return zone.resize_large(block, size);
}

void Heap::move_out(void* to, void* block, size_t bytes) {
  if (node_of(block)->arena.contains(block))
    return static_cast<void>(std::memcpy(to, block, bytes));
  Growth::move_out(static_cast<char*>(to), static_cast<char*>(block), bytes);
}

size_t Heap::allocate_batch(size_t size, void** out, size_t count) {
  size_t done = 0;
  while (done < count) {
    if (Front* const front = size <= kMaxSmall ? front_here() : nullptr) {
      const size_t ready = std::min(front->count(class_of(size)), count - done);
      if (fronts_.pop_batch(*front, class_of(size), out + done, ready)) done += ready;
      if (done == count) break;
    }
    out[done] = allocate({.size = size});
    if (out[done] == nullptr) break;
    ++done;
  }
  return done;
}

size_t Heap::release_batch(void* const* blocks, size_t count) {
  size_t done = 0;
  while (done < count) {
    size_t alike = 0;
    Front* const front = front_here();
    const unsigned tag = front != nullptr ? front->tag_of(blocks[done]) : kNoTag;
    if (is_small(tag)) {
      // A batch at a time, since a front that declines it wastes the look at its tags.
      const size_t fit = std::min(
          {less(front->room(tag), front->count(tag)), count - done, size_t{Pool::kMaxBatch}});
      alike = front->count_alike({blocks + done, fit}, tag);
    }
    if (alike != 0 && fronts_.push_batch(*front, tag, blocks + done, alike)) {
      done += alike;
    } else if (try_release(blocks[done]) || release(blocks[done])) {
      ++done;
    } else {
      break;
    }
  }
  return done;
}

}  // namespace hugeslab::heap
