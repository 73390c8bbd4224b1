// The slow paths of a heap with room. Each does at most a batch's worth of work.
//
// A front may decline any operation: the thread was moved or preempted, or a drain has the front.
// Nothing is tried again. The blocks go to their runs, which never decline.
#include "heap/heap.hpp"

#include <cstring>
#include <vector>

#include "heap/front_policy.hpp"
#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

// A sweep looks at a few classes, and returns a few blocks of one. Scattered ones leave two at a
// time, since each may cost cache misses.
constexpr unsigned kSweptClasses = 2;
constexpr size_t kSweptBlocks = 16;
constexpr size_t kSweepEffort = 2;

FrontPolicy policy_of(Front& front, unsigned tag) {
  return {front, tag, front.node->pools[tag].batch(), front.budget};
}

// With fewer SuperSlabs than this for each core, homes would leave none whole for large blocks.
constexpr size_t kSuperSlabsForAHome = 4;

}  // namespace

void Heap::build(const Shape& shape) {
  if (shape.nodes.size() > kMaxNodes) throw Error("an arena can span at most 64 nodes");
  std::vector<Node*> nodes;
  std::vector<Front*> front_of_cpu(shape.cpus.size());
  for (const NodeMemory& memory : shape.nodes) {
    std::vector<Front*> fronts(std::ranges::count(shape.cpus, nodes.size(), &Shape::Cpu::node));
    const Growth::Policy growth = {!shape.lazy, shape.bind ? static_cast<int>(memory.id) : -1};
    Node* const node = Node::create(memory, fronts, {shape.boundary_bytes, growth});
    const bool homes = memory.arena.size() >= fronts.size() * kSuperSlabsForAHome * kHugePage;
    for (unsigned cpu = 0, next = 0; cpu < shape.cpus.size(); ++cpu) {
      if (shape.cpus[cpu].node != nodes.size()) continue;
      Front* const front = front_of_cpu[cpu] = fronts[next++];
      front->cpu = cpu;
      front->away = shape.cpus[cpu].away;
      for (Cursors& cursors : front->cursors) {
        cursors.cpu = cpu;
        cursors.has_own = homes;
      }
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
  turn_.reset();
}

void Heap::recover_after_fork() {
  turn_.reset();
  for (Front* front : fronts_.all()) {
    // This thread's own claims stand: it forked in a signal handler, and will go on with them.
    void* const claimant = front->claimant.load(std::memory_order_relaxed);
    if (claimant != nullptr && claimant != __builtin_thread_pointer()) fronts_.restart(*front);
  }
}

void* Heap::allocate(const Request& request) {
  void* block = request.headroom != 0 ? allocate_at_once(request, request.headroom) : nullptr;
  if (block == nullptr) block = allocate_at_once(request, 0);
  return block != nullptr ? block : allocate_when_full(request);
}

void* Heap::allocate_small(unsigned tag) {
  void* const block = pop_or_refill(fronts_.here(), tag);
  return block != nullptr ? block : allocate_when_full({.size = kClasses[tag].size});
}

void* Heap::allocate_at_once(const Request& request, size_t headroom) {
  const unsigned tag = tag_for(request.size + headroom, request.alignment);
  Front& front = fronts_.here();
  Node& node = request.node != nullptr ? *request.node : *front.node;
  if (tag == kLargeTag || &node != front.node) {
    void* const block = take(node, request, headroom);
    if (block != nullptr && front.away && request.node == nullptr) node.spills.add(1);
    return block;
  }
  void* const block = pop_or_refill(front, tag);
  return block != nullptr && request.zeroed ? std::memset(block, 0, kClasses[tag].size) : block;
}

// One block straight from a node's zones.
void* Heap::take(Node& node, const Request& request, size_t headroom) {
  const unsigned tag = tag_for(request.size + headroom, request.alignment);
  if (tag == kLargeTag) {
    const size_t slabs = slabs_for(request.size);
    return node.take_large(slabs, slabs_for(request.size + headroom) - slabs, request.alignment,
                           request.zeroed);
  }
  void* block = nullptr;
  if (node.take_blocks(tag, &block + 1, 1, nullptr) == 0) return nullptr;
  return request.zeroed ? std::memset(block, 0, kClasses[tag].size) : block;
}

void* Heap::pop_or_refill(Front& front, unsigned tag) {
  void* block = nullptr;
  return front.count(tag) != 0 && fronts_.pop_batch(front, tag, &block, 1) ? block
                                                                           : refill(front, tag);
}

// Returns one block and stacks the rest of a batch.
void* Heap::refill(Front& front, unsigned tag) {
  Node& node = *front.node;
  Pool& pool = node.pools[tag];
  front.refills.bump();
  const size_t wanted = policy_of(front, tag).before_refill();
  pool.note_demand();

  // A stack that is not empty has declined a pop, and would decline the batch as well.
  size_t count = front.count(tag) == 0 ? wanted : 1;
  void* block = nullptr;
  const auto stack = [&](void** batch, size_t length) {
    block = batch[length - 1];
    return fronts_.push_batch(front, tag, batch, length - 1);
  };
  if (count >= pool.batch() && pool.get([&](void** batch) { return stack(batch, pool.batch()); })) {
    count = pool.batch();
  } else {
    void* batch[FrontPolicy::kMaxStep];
    count = node.take_blocks(tag, std::end(batch), count, &front);
    if (count == 0) return nullptr;
    if (!stack(std::end(batch) - count, count))
      node.give_blocks(tag, {std::end(batch) - count, count - 1});
    if (FrontPolicy::is_sweep_due(front)) sweep(front);
  }
  if (front.away) node.spills.add(count);
  return block;
}

// A held block keeps its run from retiring, so nothing but this bit of the tag changes meanwhile.
void Heap::watch(const void* block, bool watched) {
  Node* const node = node_of(block);
  if (node == nullptr) return;
  const Zone& zone = node->zone_with(block);
  const std::atomic_ref cell(zone.tags()[zone.tile_of(block)]);
  // A large block misses anyway.
  if (!is_small(zone.tag_of(block)) || (cell.load() >= kWatched) == watched) return;
  watched ? cell.fetch_or(kWatched) : cell.fetch_and(kWatched - 1);
}

bool Heap::release(void* block) {
  Front& front = fronts_.here_or_closed();
  const unsigned tag = front.tag_of(block);
  if (!is_small(tag)) [[unlikely]]
    return release_elsewhere(block);
  overflow(front, tag, block);
  return true;
}

// A large block, or one of another node, never enters a front.
bool Heap::release_elsewhere(void* block) {
  Node* const node = node_of(block);
  if (node == nullptr) return false;
  if (Zone& zone = node->zone_with(block); is_small(zone.tag_of(block))) {
    zone.give_blocks(zone.tag_of(block), {&block, 1});
  } else {
    zone.give_large(block);
  }
  return true;
}

// Makes room on the stack, if it has none, and pushes the block.
void Heap::overflow(Front& front, unsigned tag, void* block) {
  const auto push = [&] {
    return front.count(tag) < front.room(tag) && fronts_.push_batch(front, tag, &block, 1);
  };
  if (push()) return;
  front.flushes.bump();
  if (policy_of(front, tag).feeds_pool() && pass_to_pool(front, tag) && push()) return;
  if (FrontPolicy::is_sweep_due(front)) sweep(front);
  flush_and_push(front, tag, block);
}

// True if the stack now has room.
bool Heap::pass_to_pool(Front& front, unsigned tag) {
  Pool& pool = front.node->pools[tag];
  if (pool.is_idle()) return false;
  policy_of(front, tag).before_feeding_pool();
  return front.count(tag) < front.room(tag) ||
         pool.put([&](void** batch) { return fronts_.pop_batch(front, tag, batch, pool.batch()); });
}

void Heap::flush_and_push(Front& front, unsigned tag, void* block) {
  Node& node = *front.node;
  FrontPolicy policy = policy_of(front, tag);
  void* popped[FrontPolicy::kMaxStep];
  size_t count = std::min(front.count(tag), policy.flush_window() - 1);
  if (!fronts_.pop_batch(front, tag, popped, count)) count = 0;
  popped[count++] = block;
  policy.after_flush(give_or_push(front, tag, {popped, count}, Zone::kEffort),
                     node.growth.has_surplus());
  if (!node.arena.contains(popped[0]) && node.growth.has_become_sparse()) {
    for (unsigned each = 1; each <= kLastClass; ++each) policy_of(front, each).keep_none();
    empty_caches();
  }
}

// Gives back the leading blocks as far as the effort goes, and stacks the rest. Those are the next
// to go, so their runs are prefetched: last of all, since an atomic would wait for that.
Zone::Given Heap::give_or_push(Front& front, unsigned tag, std::span<void* const> blocks,
                               size_t effort) {
  Zone& zone = front.node->zone_with(blocks[0]);
  const Zone::Given given = zone.give_blocks(tag, blocks, effort);
  const auto rest = blocks.subspan(given.blocks);
  const auto next = rest.first(std::min(rest.size(), effort));
  zone.prefetch_runs(tag, next);
  if (given.settled) zone.prefetch_hints(tag, next);
  if (!fronts_.push_batch(front, tag, rest.data(), rest.size())) front.node->give_blocks(tag, rest);
  return given;
}

// Whatever uses the runs pays for returning a few blocks that the caches hold for nothing.
void Heap::sweep(Front& front) {
  front.budget = front.node->front_budget();
  for (unsigned step = 0; step < kSweptClasses; ++step) {
    const unsigned tag = FrontPolicy::next_to_sweep(front);
    FrontPolicy policy = policy_of(front, tag);
    Pool& pool = front.node->pools[tag];
    pool.note_sweep();
    if (pool.is_idle() && front.count(tag) <= front.room(tag)) {  // its blocks leave by the stack
      pool.get([&](void** batch) { return fronts_.push_batch(front, tag, batch, pool.batch()); });
    }
    if (!policy.is_idle()) continue;
    void* popped[kSweptBlocks];
    const size_t count = std::min(front.count(tag), kSweptBlocks);
    if (count != 0 && fronts_.pop_batch(front, tag, popped, count)) {
      give_or_push(front, tag, {popped, count}, kSweepEffort);
    } else if (front.room(tag) == 0) {
      continue;
    }
    return policy.after_sweep();
  }
}

size_t Heap::usable_size(const void* block) const {
  Node* const node = node_of(block);
  return node != nullptr ? node->zone_with(block).usable_size(block) : 0;
}

bool Heap::resize(void* block, size_t size) {
  Zone& zone = node_of(block)->zone_with(block);
  return zone.tag_of(block) == kLargeTag ? zone.resize_large(block, slabs_for(size))
                                         : suits_small(zone.usable_size(block), size);
}

void Heap::move_out(void* to, void* block, size_t bytes) {
  if (const Growth& growth = node_of(block)->growth; growth.zone.contains(block)) {
    growth.move_out(static_cast<char*>(to), static_cast<char*>(block), bytes);
  } else {
    std::memcpy(to, block, bytes);
  }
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
