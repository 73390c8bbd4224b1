// The zone that a node grows into when its arena is full, and the only part of the heap that maps
// or unmaps memory. It lies in address space that is set aside just below the arena:
//
//   | metadata | small pages ... vacant ... huge pages | their tags | arena: its tags, metadata |
//
// The two arrays of tags meet, so that `free` needs one base and one bound for both zones. A thread
// claims vacant SuperSlabs as it would tiles, and maps them by itself, so none waits for another.
// Nothing here touches a page before the program does.
#pragma once

#include "heap/zone.hpp"
#include "os/gap.hpp"

namespace hugeslab::heap {

class Growth {
 public:
  struct SuperSlabs {
    size_t first = kNone;
    size_t count = 0;
  };

  // The least address space that is of any use.
  static constexpr size_t kMinReserve = 8 * kHugePage;

  // Huge pages, at the top, are for blocks so small that using any part of each touches most pages.
  static Space::End end_for(unsigned tag) {
    return is_small(tag) && kClasses[tag].size <= kTileSize ? Space::End::kTop
                                                            : Space::End::kBottom;
  }

  // `reserved` ends where the arena starts. If `lazy`, the first growth is all on small pages.
  // False if the kernel refuses the first metadata.
  bool lay_out(std::span<char> reserved, Usage& usage, bool lazy);

  // They are the caller's, to add or to unmap. None if the kernel refuses.
  SuperSlabs map(Space::End end, size_t tiles, size_t alignment = 1);
  void add(SuperSlabs mapped) { zone.space.add(tile_of(mapped.first), tile_of(mapped.count)); }
  // The same, but `tiles` stay the caller's: with free ones from just below, if `may_lead`. Returns
  // the first.
  size_t add_and_keep(SuperSlabs mapped, size_t tiles, bool may_lead);
  void unmap(SuperSlabs mapped);
  // Adds what is vacant among these tiles, for a block that grows where it is.
  bool extend(size_t first, size_t tiles);

  // From now on nothing more is mapped.
  void close() { closed_ = true; }

  // Whether more is free than a heap of this size needs at hand.
  bool has_surplus() const { return less(bytes_, used_bytes()) > allowance(); }
  // Gives idle memory to the kernel, if there is more than that.
  void purge_if_idle() {
    if (zone.space.idle_tiles > static_cast<ptrdiff_t>(allowance() / kTileSize)) purge();
  }
  // Gives back all that is free.
  void trim();
  // True once each time that a quarter has been freed and runs are left, which cached blocks may
  // hold.
  bool has_thinned_out();
  // For a request that would fail: lets it use either end, and whatever a stopped thread has
  // hidden.
  void open_all();

  // Like memcpy, for a grown block that is about to be freed. A very large one goes back to the
  // kernel piece by piece, so that the two never both take memory.
  static void move_out(char* to, char* from, size_t bytes);
  // Like memset, but whole pages go back to the kernel instead.
  static void clear(std::span<char> range);

  bool is_mapped(size_t tile) const { return mapped_[tile / kTilesPerSuperSlab]; }
  const Relaxed<bool>* mapped() const { return mapped_; }  // by SuperSlab
  size_t bytes() const { return bytes_; }
  // No SuperSlab between these two has ever been mapped.
  size_t bottom_end() const { return bottom_end_; }
  size_t top_start() const { return zone.tile_count() / kTilesPerSuperSlab - top_count_; }

  Zone zone;

 private:
  static constexpr size_t tile_of(size_t super_slab) { return super_slab * kTilesPerSuperSlab; }
  size_t used_bytes() const { return zone.space.used_tiles() * kTileSize; }
  size_t allowance() const { return 24 * MiB + used_bytes() / 8; }

  bool map_claimed(SuperSlabs claimed, Space::End end, bool huge);
  bool map_metadata(SuperSlabs claimed);
  void purge();
  template <class Wanted, class Use>
  void for_each_free_stretch(size_t unit, Wanted wanted, Use use);

  Relaxed<size_t> bytes_;
  Relaxed<size_t> peak_bytes_;
  Relaxed<size_t> returned_bytes_;  // at once, not lazily
  Relaxed<size_t> most_tiles_;      // since it last thinned out
  Relaxed<size_t> bottom_end_;
  Relaxed<size_t> top_count_;
  bool lazy_ = false;
  Relaxed<bool> closed_;
  FreeMap vacant_;  // in SuperSlabs
  Relaxed<bool>* mapped_ = nullptr;
  std::atomic<bool>* has_metadata_ = nullptr;  // for each eight SuperSlabs
  os::Gap gap_;                                // the lazy metadata and the SuperSlabs
};

}  // namespace hugeslab::heap
