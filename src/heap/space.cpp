#include "heap/space.hpp"

#include <tuple>

namespace hugeslab::heap {
namespace {

// In a tight zone, the closest of so many fits keeps long spans whole.
constexpr unsigned kCandidatesWhenTight = 4;

}  // namespace

void Space::lay_out(Layout& layout, size_t tiles, size_t boundary, Usage& usage,
                    Usage::ZoneIndex zone) {
  map_.lay_out(layout, tiles, boundary);
  dirty_ = layout.take<Relaxed<uint64_t>>(ceil_div(tiles / kTilesPerSlab, 64));
  usage_ = &usage;
  zone_ = zone;
}

Space::Claim Space::claim_small(End end, size_t tiles, Alignment alignment, size_t most) {
  HUGESLAB_ASSERT(most != 0 && (most == 1 || tiles % alignment.units == 0));
  // A claim fails only when another has succeeded.
  while (true) {
    const bool top = end == End::kTop;
    const size_t found =
        top ? map_.find_highest(tiles, alignment) : map_.find_lowest(tiles, alignment);
    if (!is_on_its_side(end, found)) return {};
    Claim claim = {found, 1};
    if (most > 1) {
      const size_t room =
          top ? map_.free_below(found + tiles, most * tiles) : map_.free_from(found, most * tiles);
      claim.pieces = std::clamp<size_t>(uint32_t(room) / uint32_t(tiles), 1, most);
      if (top) claim.first -= (claim.pieces - 1) * tiles;
    }
    if (claim_at(claim.first, claim.pieces * tiles, kSmall)) return claim;
  }
}

size_t Space::claim_large(size_t tiles, Alignment alignment) {
  for (size_t first = 0; is_on_its_side(End::kBottom, first = find_lowest(tiles, alignment));) {
    if (!claim_at(first, tiles, kLarge)) continue;
    map_.correct(first / 64);
    return first;
  }
  return kNone;
}

size_t Space::find_lowest(size_t tiles, Alignment alignment) {
  size_t best = map_.find_lowest(tiles, alignment);
  if (!is_tight()) return best;
  const size_t ample = tiles + 4 * kTilesPerSuperSlab;  // longer spans are all alike
  size_t best_length = SIZE_MAX;
  for (size_t at = best, seen = 1; at != kNone; ++seen) {
    const size_t length = map_.free_from(at, ample);
    if (length < best_length) std::tie(best, best_length) = std::pair(at, length);
    if (seen == kCandidatesWhenTight || length == tiles || length >= ample) break;
    at = map_.find_lowest(tiles, alignment, at + length);
  }
  return best;
}

bool Space::claim_at(size_t first, size_t count, Use use) {
  const ptrdiff_t idle = idle_around(first, count);
  if (!map_.claim(first, count)) return false;
  count_claimed(count, use);
  if (idle != 0)
    idle_tiles.subtract(std::min<ptrdiff_t>(idle_tiles, idle - idle_around(first, count)));
  return true;
}

// What the kernel could be given of these tiles' SuperSlabs: free dirty slabs, or all of one that
// has some and can be unmapped.
ptrdiff_t Space::idle_around(size_t first, size_t count) const {
  size_t slabs = 0;
  for (size_t at = first / kTilesPerSuperSlab;
       is_growth() && at * kTilesPerSuperSlab < first + count; ++at) {
    const uint32_t dirty = dirty_[at / 2] >> at % 2 * kSlabsPerSuperSlab;
    const uint32_t free = dirty != 0 ? free_slabs(map_.words().data(), at) : 0;
    slabs += free == UINT32_MAX ? kSlabsPerSuperSlab : std::popcount(free & dirty);
  }
  return static_cast<ptrdiff_t>(slabs * kTilesPerSlab);
}

void Space::release(size_t first, size_t count, Use use) {
  HUGESLAB_ASSERT(count != 0 && (use == kLarge ? large_tiles() : used_tiles()) >= count);
  const ptrdiff_t idle = idle_around(first, count);
  const size_t slab = first / kTilesPerSlab;
  for_each_word(slab, ceil_div(first + count, kTilesPerSlab) - slab,
                [&](size_t word, uint64_t mask) {
                  if ((dirty_[word] & mask) != mask) dirty_[word].set_bits(mask);
                });
  usage_->used[zone_].word.subtract(Usage::Used::of(count, use));
  map_.release(first, count);
  if (is_growth()) idle_tiles.add(idle_around(first, count) - idle);
}

void Space::add(size_t first, size_t count, size_t kept) {
  HUGESLAB_ASSERT(first % kTilesPerSlab == 0 && count % kTilesPerSlab == 0 && kept <= count);
  for_each_word(first / kTilesPerSlab, count / kTilesPerSlab, [&](size_t word, uint64_t mask) {
    if ((dirty_[word] & mask) != 0) dirty_[word].clear_bits(mask);
  });
  if (kept != 0) count_claimed(kept, kLarge);
  if (kept < count) map_.release(first + kept, count - kept);
}

uint32_t Space::free_slabs(const FreeMap::Word* words, size_t super_slab) {
  uint32_t slabs = 0;
  for (size_t word = 0; word < kTilesPerSuperSlab / 64; ++word) {
    uint64_t free = words[super_slab * (kTilesPerSuperSlab / 64) + word].load();
    for (const unsigned shift : {4, 2, 1}) free &= free >> shift;
    // Gathers the lowest bit of each byte.
    slabs |= ((free & 0x0101010101010101) * 0x0102040810204080 >> 56) << word * 8;
  }
  return slabs;
}

void Space::count_claimed(size_t tiles, Use use) {
  usage_->used[zone_].word.add(Usage::Used::of(tiles, use));
  usage_->peak_tiles.raise(usage_->tiles());
}

}  // namespace hugeslab::heap
