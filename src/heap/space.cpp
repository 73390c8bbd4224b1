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
    if (claim_at(first, tiles, kLarge)) return first;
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
  const ptrdiff_t idle = is_growth() && is_dirty(first) ? idle_around(first, count) : 0;
  if (!map_.claim(first, count)) return false;
  count_claimed(count, use);
  if (idle != 0) idle_tiles.subtract(std::clamp<ptrdiff_t>(idle_tiles, 0, idle));
  return true;
}

// The kernel is given whole slabs, and unmaps whole SuperSlabs. So free tiles count with the
// largest of those that they complete, or not at all.
ptrdiff_t Space::idle_around(size_t first, size_t count) const {
  const auto whole = [&](size_t tile) {
    const auto is_free = [&](size_t unit) { return map_.is_free(round_down(tile, unit), unit); };
    return !is_free(kTilesPerSlab)       ? 0
           : is_free(kTilesPerSuperSlab) ? kTilesPerSuperSlab
                                         : kTilesPerSlab;
  };
  const size_t last = first + count - 1;
  const size_t low = whole(first);
  const size_t high = whole(last);
  const size_t start = low != 0 ? round_down(first, low) : round_up(first, kTilesPerSlab);
  const size_t end = high != 0 ? round_up(last + 1, high) : round_down(last + 1, kTilesPerSlab);
  return static_cast<ptrdiff_t>(less(end, start));
}

void Space::release(size_t first, size_t count, Use use) {
  HUGESLAB_ASSERT(count != 0 && (use == kLarge ? large_tiles() : used_tiles()) >= count);
  const size_t slab = first / kTilesPerSlab;
  for_each_word(slab, ceil_div(first + count, kTilesPerSlab) - slab,
                [&](size_t word, uint64_t mask) {
                  if ((dirty_[word] & mask) != mask) dirty_[word].set_bits(mask);
                });
  usage_->used[zone_].word.subtract(Usage::Used::of(count, use));
  map_.release(first, count);
  if (is_growth()) idle_tiles.add(idle_around(first, count));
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
