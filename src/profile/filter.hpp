// Says in one load that a block has no sample, or that its whole tile has none. It may answer
// "maybe" for nothing, but only where two samples share a cell.
#pragma once

#include <atomic>
#include <cstdint>

#include "heap/size_class.hpp"

namespace hugeslab::profile {

// Lives in zeroed memory. Every access is sequentially consistent, for api/sampling.hpp.
class Filter {
 public:
  void add(const void* block) { cells_[index_of(block)] += mark_of(block); }
  void remove(const void* block) { cells_[index_of(block)] -= mark_of(block); }

  bool may_hold(const void* block) const { return may_match(block, 0); }
  bool may_hold_tile_of(const void* block) const {
    return may_match(block, (kPlaces - 1) * kCounts);
  }

 private:
  // Tiles that lie this many apart share a cell.
  static constexpr size_t kCells = 256 * KiB;
  // A cell is the sum of its samples' marks. From the lowest bit, a mark has a count of one, the
  // block's place in its tile, and the address's bits above the index.
  static constexpr uint32_t kCounts = 1 << 12;
  static constexpr uint32_t kPlaces = heap::kTileSize / heap::kMinAlignment;

  static size_t index_of(const void* block) {
    return reinterpret_cast<uintptr_t>(block) / heap::kTileSize % kCells;
  }
  static uint32_t mark_of(const void* block) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    const size_t place = address / heap::kMinAlignment % kPlaces;
    return 1 + (place + address / heap::kTileSize / kCells * kPlaces) * kCounts;
  }
  bool may_match(const void* block, uint32_t ignored) const {
    const uint32_t cell = cells_[index_of(block)];
    return cell != 0 && (cell % kCounts != 1 || ((cell ^ mark_of(block)) & ~ignored) == 0);
  }

  std::atomic<uint32_t> cells_[kCells];
};

}  // namespace hugeslab::profile
