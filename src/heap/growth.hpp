// The zone that a node grows into when its arena is full, and the only part of the heap that maps
// or unmaps memory. It lies in reserved address space just below the arena:
//
//   | metadata | SuperSlabs, vacant or grown ... | their tags | arena: its tags, metadata, slabs |
//
// The two arrays of tags meet, so that `free` needs one base and one bound for both zones.
#pragma once

#include "heap/zone.hpp"

namespace hugeslab::heap {

class Growth {
 public:
  struct Policy {
    bool populate = true;
    int bind_to = -1;  // a kernel node
  };

  // The least address space that is of any use.
  static constexpr size_t kMinReserve = 8 * kHugePage;

  // `reserved` ends where the arena starts. False if the kernel refuses the first metadata.
  bool place(std::span<char> reserved, Usage& usage, Policy policy);

  // Adds enough for a run of `slabs`, and `spare` more if it can. Several threads may grow at once.
  bool grow(size_t slabs, size_t spare, size_t alignment);

  // Unmaps the wholly free SuperSlabs within these slabs. Returns their bytes.
  size_t shrink(size_t first, size_t count);

  const Relaxed<size_t>& bytes() const { return bytes_; }
  // How far into the zone it has ever grown: what a fixed arena would have needed for it.
  const Relaxed<size_t>& reach() const { return reach_; }
  size_t reserved_bytes() const { return zone.slab_count() * kSlabSize; }
  const RunMap& vacant() const { return vacant_; }

  Zone zone;

 private:
  bool map(size_t first, size_t count);
  void unmap(size_t first, size_t count);

  RunMap vacant_;  // in SuperSlabs
  Relaxed<size_t> bytes_;
  Relaxed<size_t> reach_;
  Policy policy_;
};

}  // namespace hugeslab::heap
