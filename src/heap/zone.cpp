// A zone's layout and its large blocks.
#include "heap/zone.hpp"

namespace hugeslab::heap {

void Zone::lay_out(Layout& eager, Layout& lazy, size_t tiles, size_t boundary, Usage& usage,
                   Usage::ZoneIndex index) {
  HUGESLAB_ASSERT(tiles % kTilesPerSuperSlab == 0 && tiles <= UINT32_MAX);
  tile_count_ = tiles;
  usage_ = &usage;
  space.lay_out(eager, tiles, boundary, usage, index);
  spare_lines_.lay_out(eager, tiles / 2);
  homes_ = eager.take<Relaxed<uint16_t>>(tiles / kTilesPerSuperSlab);
  listed_.lay_out(lazy, eager, tiles, kLastClass + 1);
  records_ = lazy.take<Record>(tiles);
  large_ = lazy.take<Large>(tiles / kTilesPerSlab);
  lines_ = lazy.take<ByteLine>(tiles + tiles / 2);
}

void Zone::locate(char* base, Tag* tags) {
  base_ = base;
  tags_ = tags;
}

std::array<std::span<std::byte>, 5> Zone::lazy_metadata(size_t first, size_t count) const {
  return {std::as_writable_bytes(listed_.leaves(first, count)),
          std::as_writable_bytes(std::span(records_ + first, count)),
          std::as_writable_bytes(std::span(large_ + first / kTilesPerSlab, count / kTilesPerSlab)),
          std::as_writable_bytes(std::span(lines_ + first, count)),
          std::as_writable_bytes(std::span(lines_ + tile_count_ + first / 2, count / 2))};
}

// Its colour is a hash of its place, so a block that takes another's finds that line in the cache.
char* Zone::start_of_large(size_t first, bool coloured) const {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t hash = (first * kOdd ^ first * kOdd >> 32) * kOdd;
  return start_of(first) +
         (coloured ? (hash >> 32) * (kTileSize / kCacheLine) >> 32 : 0) * kCacheLine;
}

void* Zone::make_large(size_t first, size_t tiles, size_t spare, bool coloured) {
  HUGESLAB_ASSERT(tags_[first].kind == kNoTag && tiles >= kTilesPerSlab &&
                  !space.map().is_free(first));
  large_[first / kTilesPerSlab] = {static_cast<uint32_t>(tiles + spare),
                                   static_cast<uint32_t>(spare), coloured};
  tags_[first].kind = kLargeTag;
  return start_of_large(first, coloured);
}

bool Zone::give_large(void* block) {
  if (usable_size(block) == 0) os::die("free(%p): double free, or not the start of a block", block);
  const size_t first = tile_of(block);
  const Large large = large_at(first);
  tags_[first].kind = kNoTag;
  space.release(first, large.tiles, Space::kLarge);
  return large.coloured;
}

bool Zone::resize_large(void* block, size_t size) {
  const size_t first = tile_of(block);
  const Large had = large_at(first);
  const size_t tiles = large_tiles(size, had.coloured);
  HUGESLAB_ASSERT(tags_[first].kind == kLargeTag && tiles >= kTilesPerSlab &&
                  had.spare < had.tiles);
  if (tiles > had.tiles &&
      (tiles > tile_count_ - first || space.map().crosses_boundary(first, tiles) ||
       !space.claim_at(first + had.tiles, tiles - had.tiles, Space::kLarge))) {
    return false;
  }
  const size_t kept = tiles + had.spare < had.tiles ? tiles : std::max<size_t>(tiles, had.tiles);
  large_[first / kTilesPerSlab] = {static_cast<uint32_t>(kept), static_cast<uint32_t>(kept - tiles),
                                   had.coloured};
  if (kept < had.tiles) space.release(first + kept, had.tiles - kept, Space::kLarge);
  return true;
}

size_t Zone::usable_size(const void* block) const {
  if (tag_of(block) != kLargeTag) return kClasses[tag_of(block)].size;
  const Large large = large_at(tile_of(block));
  return block == start_of_large(tile_of(block), large.coloured)
             ? large_size(large.tiles, large.coloured)
             : 0;
}

}  // namespace hugeslab::heap
