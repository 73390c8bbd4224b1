// The slow paths of a heap with room. Each does at most a batch's worth of work.
//
// A front may decline any operation: the thread was moved or preempted, or a drain has the front.
// Nothing is tried again. The blocks go to their slabs, which never decline.
#include "heap/heap.hpp"

#include <cstring>
#include <vector>

#include "os/error.hpp"
#include "os/log.hpp"

namespace hugeslab::heap {
namespace {

// Scattered blocks cost two atomics and a cache miss each, so few go to the slabs in one call.
constexpr size_t kSlabFlush = 4;
// Blocks of one slab share those costs.
constexpr size_t kDenseFlush = Pool::kMaxBatch;

// Blocks of another node go home this many at a time, but larger ones at once.
constexpr size_t kOutboxFlush = 8;
constexpr size_t kMaxOutboxBlock = 4 * KiB;

// With fewer SuperSlabs than this for each core, homes would leave none whole for large blocks.
constexpr size_t kSuperSlabsForAHome = 4;

}  // namespace

void Heap::build(const Shape& shape) {
  if (shape.nodes.size() > kMaxNodes) throw Error("an arena can span at most 64 nodes");
  std::vector<Node*> nodes;
  std::vector<Front*> front_of_cpu(shape.cpus.size());
  for (const NodeMemory& memory : shape.nodes) {
    std::vector<Front*> fronts(std::ranges::count(shape.cpus, nodes.size(), &Shape::Cpu::node));
    const Growth::Policy growth = {shape.populate, shape.bind ? static_cast<int>(memory.id) : -1};
    Node* const node = Node::create(memory, fronts, {shape.fence_bytes, growth});
    const bool homes = memory.arena.size() >= fronts.size() * kSuperSlabsForAHome * kHugePage;
    for (unsigned cpu = 0, next = 0; cpu < shape.cpus.size(); ++cpu) {
      if (shape.cpus[cpu].node != nodes.size()) continue;
      Front* const front = front_of_cpu[cpu] = fronts[next++];
      front->cpu = cpu;
      front->away = shape.cpus[cpu].away;
      for (Habits& habits : front->habits) habits.core = homes ? cpu + 1 : 0;
    }
    nodes.push_back(node);
  }
  node_count_ = std::ranges::copy(nodes, nodes_).out - nodes_;
  std::ranges::copy(front_of_cpu, front_of_cpu_);
  fronts_.adopt({front_of_cpu_, front_of_cpu.size()}, shape.rseq);
}

void Heap::abandon() {
  fronts_.adopt({}, false);
  node_count_ = 0;
  reclaimers_ = 0;
}

void Heap::recover_after_fork() {
  reclaimers_ = 0;
  for (Front* front : fronts_.all()) {
    // This thread's own claims stand: it forked in a signal handler, and will go on with them.
    void* const claimant = front->claimant.load(std::memory_order_relaxed);
    if (claimant != nullptr && claimant != __builtin_thread_pointer()) fronts_.restart(*front);
  }
}

void* Heap::allocate(const Request& request) {
  void* block = request.headroom != 0 ? allocate_at_once(request.roomy()) : nullptr;
  if (block == nullptr) block = allocate_at_once(request);
  return block != nullptr ? block : allocate_when_full(request);
}

void* Heap::allocate_at_once(const Request& request) {
  const unsigned tag = tag_for(request.size, request.alignment);
  Front& front = fronts_.here();
  Node& node = request.node != nullptr ? *request.node : *front.node;
  void* block = nullptr;
  if (tag == kLargeTag || &node != front.node) {
    block = take(node, request);
    if (block != nullptr && front.away && request.node == nullptr) node.spills.add(1);
  } else if (fronts_.pop_batch(front, tag, &block, 1) || (block = refill(front, tag)) != nullptr) {
    if (request.zeroed) std::memset(block, 0, kClasses[tag].size);
  }
  return block;
}

void* Heap::allocate_small(unsigned tag) {
  Front& front = fronts_.here();
  void* block = nullptr;
  if (front.count(tag) != 0 && fronts_.pop_batch(front, tag, &block, 1)) return block;
  block = refill(front, tag);
  return block != nullptr ? block : allocate_when_full({.size = kClasses[tag].size});
}

// One block straight from a node's slabs.
void* Heap::take(Node& node, const Request& request) {
  const unsigned tag = tag_for(request.size, request.alignment);
  if (tag == kLargeTag) {
    return node.take_large(slabs_for(request.size), request.alignment, request.zeroed);
  }
  void* block = nullptr;
  if (node.take_blocks(tag, &block, 1, nullptr) == 0) return nullptr;
  return request.zeroed ? std::memset(block, 0, kClasses[tag].size) : block;
}

// Returns one block and stacks the rest of a batch.
void* Heap::refill(Front& front, unsigned tag) {
  Node& node = *front.node;
  Pool& pool = node.pools[tag];
  front.refills.bump();
  // A stack that misses at both ends is too shallow. One that only drains needs just a batch.
  if (front.trends[tag].overflowed || front.room(tag) < pool.batch()) widen(front, tag);
  front.trends[tag].overflowed = false;
  front.trends[tag].streak = 0;
  pool.set_unwanted(false);

  // A stack that is not empty has declined a pop, and would decline the batch as well.
  size_t count = front.count(tag) == 0 ? std::min<size_t>(pool.batch(), front.room(tag) + 1) : 1;
  void* block = nullptr;
  const auto stack = [&](void** batch) {
    block = batch[count - 1];
    return fronts_.push_batch(front, tag, batch, count - 1);
  };
  if (count < pool.batch() || !pool.get(stack)) {
    void* batch[Pool::kMaxBatch];
    count = node.take_blocks(tag, batch, count, &front);
    if (count == 0) return nullptr;
    if (!stack(batch)) node.give_blocks(batch, count - 1);
  }
  if (front.away) node.spills.add(count);
  return block;
}

bool Heap::release(void* block) {
  Node* const node = node_of(block);
  if (node == nullptr) return false;
  const Zone& zone = node->zone_with(block);
  const unsigned tag = zone.tag_of(block);
  if (!is_small(tag)) {
    if (zone.usable_size(block) == 0) {
      os::die("free(%p): double free, or not the start of a block", block);
    }
    node->give_large(block);
  } else if (Front& front = fronts_.here(); front.node == node) {
    overflow(front, tag, block);
  } else if (kClasses[tag].size <= kMaxOutboxBlock) {
    send_home(front, block);
  } else {
    node->give_blocks(&block, 1);
  }
  return true;
}

// Makes room on the stack, if it has none, and pushes the block.
void Heap::overflow(Front& front, unsigned tag, void* block) {
  if (front.count(tag) >= front.room(tag)) {
    Pool& pool = front.node->pools[tag];
    if (pool.is_unwanted()) return shed(front, tag, block);
    const bool shallow = !front.trends[tag].overflowed || front.room(tag) < pool.batch();
    front.trends[tag].overflowed = true;
    if (!shallow || !widen(front, tag)) {
      front.flushes.bump();
      const auto unstack = [&](void** batch) {
        return fronts_.pop_batch(front, tag, batch, pool.batch());
      };
      if (front.count(tag) < pool.batch() || !pool.put(unstack)) {
        return flush_and_push(front, tag, block);
      }
      front.trends[tag].streak = 0;
    }
  }
  if (front.count(tag) >= front.room(tag) || !fronts_.push_batch(front, tag, &block, 1)) {
    front.node->give_blocks(&block, 1);
  }
}

// Each cached block keeps a run from retiring. When a heap is torn down in no order, a few thousand
// of them would hold all of it, until one call had to return them all. So the caches of a class
// that nobody asks for run off, a few blocks at each free.
void Heap::shed(Front& front, unsigned tag, void* block) {
  Pool& pool = front.node->pools[tag];
  front.flushes.bump();
  if (const size_t room = front.room(tag); room >= 2 * kSlabFlush) {
    const size_t step = room - (2 * kSlabFlush - 1);
    if (narrow(front, tag, step)) front.trends[tag].shed_room = step;
  }
  if (front.count(tag) < 4 * kSlabFlush) {
    pool.get([&](void** batch) { return fronts_.push_batch(front, tag, batch, pool.batch()); });
  }
  flush_and_push(front, tag, block);
}

// In a long series of frees, the blocks that stay on top now are the ones to go next time.
// Their slabs are prefetched, so that no call waits for memory.
void Heap::flush_and_push(Front& front, unsigned tag, void* block) {
  Node& node = *front.node;
  void* blocks[2 * kSlabFlush];
  const size_t stacked = front.count(tag);
  size_t count = std::min(stacked, std::size(blocks) - 1);
  if (!fronts_.pop_batch(front, tag, blocks, count)) count = 0;
  // Over its limit, the stack has taken no block on top of those.
  if (stacked > front.room(tag)) std::reverse(blocks, blocks + count);
  blocks[count++] = block;
  const size_t staying = count / 2;
  const size_t going = count - staying;
  node.give_blocks(blocks, going);
  const auto beside = [&](void* other) {
    return (reinterpret_cast<uintptr_t>(other) ^ reinterpret_cast<uintptr_t>(block)) < kSlabSize;
  };
  Pool& pool = node.pools[tag];
  if (count == std::size(blocks) && std::ranges::all_of(blocks, beside)) {
    flush(front, tag, std::min<size_t>(kDenseFlush, pool.batch()));
    front.trends[tag].streak = 0;
    pool.set_unwanted(false);
  } else if (front.trends[tag].streak.bump() * kSlabFlush >
             2 * (pool.capacity() + front.room(tag) + Pool::kMaxBatch)) {
    front.trends[tag].streak = 0;
    pool.set_unwanted(true);
  }
  node.zone_with(block).prefetch(tag, {blocks + going, staying});  // while they are still ours
  if (!fronts_.push_batch(front, tag, blocks + going, staying))
    node.give_blocks(blocks + going, staying);
}

void Heap::send_home(Front& front, void* block) {
  if (fronts_.push_batch(front, kOutbox, &block, 1)) return;
  flush(front, kOutbox, kOutboxFlush);
  give_to_slabs(&block, 1);
}

void Heap::give_to_slabs(void* const* blocks, size_t count) {
  for (size_t done = 0; done < count;) {
    done += node_of(blocks[done])->give_blocks(blocks + done, count - done);
  }
}

// Moves up to `count` blocks from this CPU's front to their slabs. False if it moved none.
bool Heap::flush(Front& front, unsigned stack, size_t count) {
  void* batch[Pool::kMaxBatch];
  count = std::min({count, front.count(stack), std::size(batch)});
  if (count == 0 || !fronts_.pop_batch(front, stack, batch, count)) return false;
  give_to_slabs(batch, count);
  return true;
}

// Raises a stack's limit by a batch, or by half. With the budget spent, frees some for next time.
bool Heap::widen(Front& front, unsigned tag) {
  const size_t size = kClasses[tag].size;
  const uint32_t limit = front.stacks[tag].limit;
  const size_t usual = std::max<size_t>(front.node->pools[tag].batch(), front.room(tag) / 2);
  const size_t wanted = std::min<size_t>(usual + front.trends[tag].shed_room.exchange(0),
                                         front.bounds[tag].ceiling - limit);
  if (wanted == 0) return false;

  const size_t budget = front.node->front_budget();
  const size_t spare = budget - std::min<size_t>(budget, front.granted_bytes);
  const size_t step = std::min(wanted, spare / size);
  if (step < wanted && size <= budget / 2) narrow_another(front, tag);
  if (step == 0) return false;
  front.granted_bytes.add(step * size);
  if (front.stacks[tag].limit.replace(limit, limit + step)) return true;
  front.granted_bytes.subtract(step * size);
  return false;
}

bool Heap::narrow(Front& front, unsigned tag, size_t step) {
  const uint32_t limit = front.stacks[tag].limit;
  if (limit < front.bounds[tag].floor + step) return false;
  if (!front.stacks[tag].limit.replace(limit, limit - step)) return false;
  front.granted_bytes.subtract(step * kClasses[tag].size);
  return true;
}

// Each class gives up a little in its turn. The busy ones win it back at their next miss.
void Heap::narrow_another(Front& front, unsigned tag) {
  for (unsigned tries = 0; tries < kLastClass; ++tries) {
    const unsigned victim = 1 + front.next_victim.bump() % kLastClass;
    const size_t room = front.room(victim);
    if (victim == tag || room == 0) continue;

    const size_t unused = room - std::min(room, front.count(victim));
    const size_t step = std::min(ceil_div(room, 4), unused + kSlabFlush);
    if (!narrow(front, victim, step)) return;
    if (const size_t count = front.count(victim); count > room - step) {
      flush(front, victim, count - (room - step));
    }
    return;
  }
}

size_t Heap::usable_size(const void* block) const {
  Node* const node = node_of(block);
  return node != nullptr ? node->zone_with(block).usable_size(block) : 0;
}

bool Heap::resize(void* block, size_t size) {
  Node& node = *node_of(block);
  const Zone& zone = node.zone_with(block);
  const size_t usable = zone.usable_size(block);
  if (zone.tag_of(block) != kLargeTag) return suits_small(usable, size);
  // Some slack stays: it is the headroom of a block that keeps growing.
  if (size <= usable && size > usable / 2) return true;
  return size > kMaxSmall / 2 && node.resize_large(block, slabs_for(size));
}

size_t Heap::allocate_batch(size_t size, void** out, size_t count) {
  size_t done = 0;
  while (done < count) {
    if (size <= kMaxSmall) {
      Front& front = fronts_.here();
      const size_t ready = std::min(front.count(class_of(size)), count - done);
      if (fronts_.pop_batch(front, class_of(size), out + done, ready)) done += ready;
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
    Front& front = fronts_.here();
    const unsigned tag = front.tag_of(blocks[done]);
    const size_t room = front.room(tag);
    // A batch at a time, since a front that declines it wastes the look at its tags.
    const size_t fit = std::min<size_t>(room - std::min(room, front.count(tag)), Pool::kMaxBatch);
    const size_t end = std::min(count, done + fit);
    const auto differs = [&](void* block) { return front.tag_of(block) != tag; };
    const size_t alike = std::find_if(blocks + done, blocks + end, differs) - blocks;

    if (alike > done && fronts_.push_batch(front, tag, blocks + done, alike - done)) {
      done = alike;
    } else if (release(blocks[done])) {
      ++done;
    } else {
      break;
    }
  }
  return done;
}

}  // namespace hugeslab::heap
