// Heaps of any shape on plain memory, and ways to choose the CPU that a heap sees.
#pragma once

#include <sys/mman.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <ostream>
#include <vector>

#include "heap/heap.hpp"
#include "os/error.hpp"
#include "os/memory.hpp"
#include "report/totals.hpp"

namespace hugeslab::heap {

enum class FrontKind { kPortable, kRseq };

inline const std::vector<FrontKind> kFrontKinds = {
    FrontKind::kPortable,
#ifdef HUGESLAB_RSEQ
    FrontKind::kRseq,
#endif
};

inline void PrintTo(FrontKind kind, std::ostream* out) {
  *out << (kind == FrontKind::kRseq ? "rseq" : "portable");
}

struct Blueprint {
  std::vector<size_t> nodes = {32 * MiB};
  std::vector<Shape::Cpu> cpus = std::vector<Shape::Cpu>(get_nprocs_conf());
  size_t reserve_bytes = 0;  // for each node's growth
  size_t boundary_bytes = 0;
};

// Calls its heap the way the entry points do: the fast path first.
class Rig {
 public:
  Rig(FrontKind front, const Blueprint& blueprint) {
    if (front == FrontKind::kRseq && !os::enable_rseq()) throw Error("this host denies rseq");
    for (const size_t bytes : blueprint.nodes) {
      char* const start = os::reserve(blueprint.reserve_bytes + bytes);
      if (start == nullptr || !os::commit(start + blueprint.reserve_bytes, bytes)) {
        throw_errno("can't map an arena");
      }
      memory_.push_back({static_cast<unsigned>(memory_.size()),
                         {start + blueprint.reserve_bytes, bytes},
                         blueprint.reserve_bytes});
    }
    heap_->build({.nodes = memory_,
                  .cpus = blueprint.cpus,
                  .rseq = front == FrontKind::kRseq,
                  .boundary_bytes = blueprint.boundary_bytes});
  }
  ~Rig() {
    for (const NodeMemory& part : memory_) {
      munmap(part.arena.data() - part.reserve_bytes, part.reserve_bytes + part.arena.size());
    }
  }

  Heap* operator->() const { return heap_.get(); }
  std::span<char> arena(unsigned node = 0) const { return memory_[node].arena; }
  unsigned node_of(const void* block) const { return heap_->node_of(block)->id; }

  void* allocate(size_t size) {
    if (size > kMaxSmall) return allocate({.size = size});
    void* block = nullptr;
    return heap_->try_allocate(class_of(size), block) ? block : heap_->allocate_small(size);
  }
  void* allocate(const Request& request) { return heap_->allocate(request); }

  void release(void* block) {
    if (!heap_->try_release(block) && !heap_->release(block)) throw Error("a block was disowned");
  }

  void* reallocate(void* block, size_t size) {
    if (heap_->resize(block, size)) return block;
    void* const moved = allocate(size);
    if (moved == nullptr) return nullptr;
    heap_->move_out(moved, block, std::min(size, heap_->usable_size(block)));
    release(block);
    return moved;
  }

  // Stops early at the first failure.
  std::vector<void*> allocate_many(size_t size, size_t count = SIZE_MAX) {
    std::vector<void*> blocks;
    for (void* block = nullptr; count-- != 0 && (block = allocate(size)) != nullptr;) {
      blocks.push_back(block);
    }
    return blocks;
  }
  void release_all(const std::vector<void*>& blocks) {
    for (void* block : blocks) release(block);
  }

  report::Totals totals() const { return report::totals(*heap_); }
  // The arena's bytes that are not metadata.
  size_t capacity() const { return totals().arena_bytes - totals().metadata_bytes; }

  // One block of all of them.
  void* allocate_all() { return allocate({.size = capacity(), .alignment = kTileSize}); }
  // Of this CPU.
  Front& front() {
    heap_->warm();
    return *heap_->fronts().of(heap_->fronts().cpu());
  }

  // Whether every tile can still be had, which shows that nothing is lost or hidden. For a heap
  // that has no live block and can't grow.
  bool is_whole() {
    // Until the caches have been drained, a larger block may stand in for a tile.
    release_all(allocate_many(kTileSize));
    const auto tiles = allocate_many(kTileSize);
    release_all(tiles);
    return tiles.size() * kTileSize == capacity();
  }

 private:
  std::vector<NodeMemory> memory_;
  std::unique_ptr<Heap> heap_ = std::make_unique<Heap>();
};

// Leaves an empty arena only the slabs that `is_gap`, for as long as it lives.
class Gaps {
 public:
  Gaps(Rig& rig, auto is_gap) : space_(rig->nodes()[0]->arena.space) {
    for (size_t slab = 0; slab < rig.arena().size() / kSlabSize; ++slab) {
      if (!is_gap(slab) && space_.claim_at(slab * kTilesPerSlab, kTilesPerSlab, Space::kSmall))
        taken_.push_back(slab);
    }
  }
  Gaps(const Gaps&) = delete;
  ~Gaps() {
    for (const size_t slab : taken_)
      space_.release(slab * kTilesPerSlab, kTilesPerSlab, Space::kSmall);
  }

 private:
  Space& space_;
  std::vector<size_t> taken_;
};

// Takes this thread's rseq area from the kernel, so that a test can write any CPU number into it.
// No section is aborted meanwhile: runs repeat exactly, but only one thread may use the heap.
class PretendCpu {
 public:
  static constexpr int kUnregistered = -1;

  explicit PretendCpu(int cpu = 0) {
    if (__rseq_size != 0 && !call_rseq(RSEQ_FLAG_UNREGISTER)) throw_errno("can't leave rseq");
    move_to(cpu);
  }
  PretendCpu(const PretendCpu&) = delete;
  ~PretendCpu() {
    move_to(kUnregistered);
    area()->rseq_cs = 0;
    if (__rseq_size != 0) call_rseq(0);
  }

  void move_to(int cpu) { area()->cpu_id = cpu; }

 private:
  static volatile struct rseq* area() {
    return reinterpret_cast<struct rseq*>(static_cast<char*>(__builtin_thread_pointer()) +
                                          __rseq_offset);
  }
  static bool call_rseq(int flags) {
    constexpr unsigned kLeastSize = 32;  // what glibc registers, whatever __rseq_size says
    return syscall(SYS_rseq, area(), std::max(__rseq_size, kLeastSize), flags, RSEQ_SIG) == 0;
  }
};

}  // namespace hugeslab::heap
