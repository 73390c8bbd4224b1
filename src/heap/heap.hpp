// A heap: the nodes of one arena, and the fronts that draw on them. Nothing in it takes a lock.
//
//   try_allocate ─► refill ─► Pool, or else Zone ─► allocate_when_full
//   try_release ─► overflow ─► Pool, or else Zone
//   (fast paths)   (heap.cpp)                       (full.cpp)
//
// It is handed its memory and its topology, so a test can build one of any shape.
#pragma once

#include <string>

#include "heap/events.hpp"
#include "heap/fronts.hpp"
#include "heap/node.hpp"
#include "heap/turn.hpp"

namespace hugeslab::heap {

struct Shape {
  struct Cpu {
    unsigned node = 0;  // an index into `nodes`
    bool away = false;  // its own node is not among them
  };
  std::span<const NodeMemory> nodes;
  std::span<const Cpu> cpus;  // every possible CPU
  bool rseq = false;          // only if os::enable_rseq() said so
  bool lazy = false;          // the first growth is on small pages
  bool bind = false;          // put growth on its node
  size_t boundary_bytes = 0;  // if set, no block in the arena crosses a multiple of this
};

struct Request {
  size_t size = 0;
  size_t alignment = kMinAlignment;  // a power of two
  bool zeroed = false;
  size_t headroom = 0;   // welcome on top of the size, but not worth a drain or a failure
  Node* node = nullptr;  // this node or nothing; by default the thread's own, or else any
};

// All zeros before build(), and then the fast paths simply miss.
class Heap {
 public:
  static constexpr size_t kMaxNodes = 64;

  template <Path kPath = Path::kDirect>
  [[gnu::always_inline]] bool try_allocate(size_t size, void*& block) {
    return __builtin_expect(size <= kMaxSmall, 1) && fronts_.pop(kPath, class_of(size), block);
  }
  [[gnu::always_inline]] bool try_release(void* block) { return fronts_.push(block); }
  // From now on, and until the next build(), try_allocate misses on the direct path.
  void divert() { fronts_.divert(); }
  // Whether try_release misses for the blocks that start in this one's tile, until its run retires.
  // The caller holds the block.
  void watch(const void* block, bool watched);
  // The usable size of a small block of this thread's node, or else zero.
  [[gnu::always_inline]] size_t try_usable_size(const void* block) const {
    const unsigned tag = fronts_.tag_of(block);
    return tag != kLargeTag ? kClasses[tag].size : 0;
  }

  // Throws Error. Meanwhile other threads may try the fast paths, but nothing else.
  void build(const Shape& shape);
  // Back to before build(), without a look at the memory. No other thread may be running.
  void abandon();

  // Null when the heap is full. Leaves errno alone.
  void* allocate(const Request& request);
  void* allocate_small(unsigned tag);
  // False if the block is not in this heap. Aborts on a misuse that it happens to see.
  bool release(void* block);

  // Zero unless a block of this heap can start there.
  size_t usable_size(const void* block) const;
  // Whether the block can hold `size` bytes where it is: a small one without much waste, a large
  // one by taking slabs or giving them back.
  bool resize(void* block, size_t size);
  // Copies out of a block of this heap that is about to be released, and may spoil it.
  void move_out(void* to, void* block, size_t bytes);

  // Bursts of equal blocks. Both return how many they handled; release_batch takes the leading
  // blocks of this heap.
  size_t allocate_batch(size_t size, void** out, size_t count);
  size_t release_batch(void* const* blocks, size_t count);

  // Returns cached blocks to their runs, and free growth to the kernel. Returns the bytes of that.
  size_t trim();

  // In the child of a fork that was an exact snapshot. What other threads held in mid-call is lost.
  void recover_after_fork();

  // Checks every invariant, while no thread is in the heap. Returns the first fault, or nothing.
  // It allocates, so this heap must not be serving malloc meanwhile.
  std::string validate() const;

  Node* node_of(const void* block) const {
    for (Node* node : nodes()) {
      if (node->contains(block)) return node;
    }
    return nullptr;
  }
  std::span<Node* const> nodes() const { return {nodes_, node_count_}; }
  const Fronts& fronts() const { return fronts_; }

  Events events;

 private:
  // heap.cpp
  void* allocate_at_once(const Request& request, size_t headroom);
  void* pop_or_refill(Front& front, unsigned tag);
  void* refill(Front& front, unsigned tag);
  bool release_elsewhere(void* block);
  void overflow(Front& front, unsigned tag, void* block);
  bool pass_to_pool(Front& front, unsigned tag);
  void flush_and_push(Front& front, unsigned tag, void* block);
  Zone::Given give_or_push(Front& front, unsigned tag, std::span<void* const> blocks,
                           size_t effort);
  void sweep(Front& front);
  static void* take(Node& node, const Request& request, size_t headroom = 0);

  // full.cpp
  void* allocate_when_full(const Request& request);
  void* make_room(Node& own, const Request& request);
  void* take_anywhere(Node& own, const Request& request, bool reclaim);
  void* spill(Node& own, const Request& request, bool reclaim);
  void* take_larger(Node& own, const Request& request, size_t most_bytes);
  void* grow(Node& own, const Request& request);
  void empty_caches();
  void reclaim_quietly(Node& node);
  void drain();

  Fronts fronts_;
  Node* nodes_[kMaxNodes] = {};
  size_t node_count_ = 0;
  Front* front_of_cpu_[kMaxCpus] = {};
  Turn turn_;
  Relaxed<int64_t> next_drain_ns_;
};

}  // namespace hugeslab::heap
