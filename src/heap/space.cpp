#include "heap/space.hpp"

namespace hugeslab::heap {
namespace {

// The hints know no alignment, so a refill passes over only so many words of holes that lack it.
// A request that has found no room comes again without cursors, and looks at all.
constexpr size_t kMaxMisalignedWords = 8;

// The closest of a few fits keeps long spans whole, for a longer search.
constexpr unsigned kCandidatesWhenTight = 4;

}  // namespace

void Space::lay_out(Layout& layout, size_t slabs, size_t boundary, Usage& usage,
                    Usage::ZoneIndex zone) {
  slabs_.lay_out(layout, slabs, boundary);
  // Within one word, so that a claim of holes never has a part to hand back. See release_hole().
  holes_.lay_out(layout, slabs * kTilesPerSlab, 64);
  dirty_ = layout.take<FreeMap::Word>(ceil_div(slabs, 64));
  homes_ = layout.take<Relaxed<uint16_t>>(slabs / kSlabsPerSuperSlab);
  usage_ = &usage;
  used_slabs_ = &usage.slabs[zone];
}

void Space::add(size_t first, size_t count, size_t kept) {
  for_each_word(first, count, [&](size_t word, uint64_t mask) {
    dirty_[word].fetch_and(~mask, std::memory_order_relaxed);
    return true;
  });
  if (kept != 0) count_claimed(kept);
  if (kept < count) slabs_.release(first + kept, count - kept);
}

Space::Claim Space::claim_runs(RunLengths lengths, size_t most_tiles, size_t alignment,
                               Cursors* cursors) {
  const auto runs_in = [&](size_t room, uint32_t run_tiles) -> size_t {
    return std::max<uint32_t>(static_cast<uint32_t>(std::min(room, most_tiles)) / run_tiles, 1);
  };
  for (Room room; (room = find_room(lengths, most_tiles, alignment, cursors)).exists();) {
    const auto [hole, slab] = room;
    // A claim fails only when another has succeeded.
    if (hole != kNone && (slab == kNone || hole / kTilesPerSlab > slab)) {
      const size_t runs = runs_in(holes_.free_from(hole, most_tiles), lengths.in_hole);
      if (claim_hole(hole, runs * lengths.in_hole, cursors)) return {hole, lengths.in_hole, runs};
    } else {
      const size_t rest_of_super_slab = kSlabsPerSuperSlab - slab % kSlabsPerSuperSlab;
      const size_t free = std::min(slabs_.free_from(slab, kSlabsPerSuperSlab), rest_of_super_slab);
      const size_t runs = runs_in(free * kTilesPerSlab, lengths.in_slabs);
      if (claim_from_slabs(slab, runs * lengths.in_slabs, cursors))
        return {slab * kTilesPerSlab, lengths.in_slabs, runs};
    }
  }
  return {};
}

Space::Room Space::find_room(RunLengths lengths, size_t most_tiles, size_t alignment,
                             const Cursors* cursors) {
  const uint64_t aligned =
      alignment == 1 ? ~uint64_t{0} : ~uint64_t{0} / ((uint64_t{1} << alignment) - 1);
  const size_t tries = cursors != nullptr ? kMaxMisalignedWords : SIZE_MAX;
  const size_t run_slabs = ceil_div(lengths.in_slabs, kTilesPerSlab);
  // The highest room, but starting up to `lead` slabs earlier in its SuperSlab.
  const auto search = [&](const Cursors* wary, size_t lead) -> Room {
    size_t slab = find_slabs(run_slabs, wary);
    if (slab != kNone && lead != 0)
      slab -= std::min({slabs_.free_below(slab, lead), slab % kSlabsPerSuperSlab, lead});
    return {lengths.in_hole != 0 ? find_hole(lengths.in_hole, aligned, tries, wary) : kNone, slab};
  };
  // Homes spread runs downwards, where a zone that is getting full needs the room for large blocks.
  // A home fills upwards, so that a walk over new blocks is one stream to the CPU's prefetcher.
  if (cursors != nullptr && cursors->has_own && !is_tight()) {
    if (const Room room = find_at_home(lengths, aligned, *cursors); room.exists()) return room;
    if (const Room room = search(cursors, kSlabsPerSuperSlab); room.exists()) return room;
  }
  return search(nullptr, less(most_tiles / kTilesPerSlab / run_slabs, 1) * run_slabs);
}

// Nothing, once the SuperSlab above has emptied: a run here would then split the free memory.
Space::Room Space::find_at_home(RunLengths lengths, uint64_t aligned,
                                const Cursors& cursors) const {
  const size_t home = size_t{cursors.home} - 1;
  const size_t above = (home + 1) * kSlabsPerSuperSlab;
  if (home == kNone || (above / 64 < slabs_.words().size() && slabs_.is_free(above))) return {};

  const size_t word = size_t{cursors.hole_word} - 1;
  if (lengths.in_hole != 0 && word / (kHugePage / kTileSize / 64) == home) {
    const FreeMap::Starts starts = {word, holes_.starts_in(word, lengths.in_hole) & aligned};
    if (starts.bits != 0) return {.hole = starts.lowest()};
  }
  const uint64_t half = uint64_t{UINT32_MAX} << home % 2 * kSlabsPerSuperSlab;
  const FreeMap::Starts starts = {
      home / 2, slabs_.starts_in(home / 2, ceil_div(lengths.in_slabs, kTilesPerSlab)) & half};
  return {.slab = starts.bits != 0 ? starts.lowest() : kNone};
}

// The lowest of the highest word, so that runs opened in a row ascend through their slab.
size_t Space::find_hole(size_t count, uint64_t aligned, size_t tries, const Cursors* wary) {
  for (auto starts = holes_.find_highest(count); starts.bits != 0;
       starts = holes_.find_highest(count, starts.word)) {
    if (is_foreign(starts.lowest() / kTilesPerSlab, wary)) continue;
    if ((starts.bits &= aligned) != 0) return starts.lowest();
    if (--tries == 0) break;
  }
  return kNone;
}

size_t Space::find_slabs(size_t count, const Cursors* wary) {
  for (auto starts = slabs_.find_highest(count); starts.bits != 0;
       starts = slabs_.find_highest(count, starts.word)) {
    if (!is_foreign(starts.highest(), wary)) return starts.highest();
    starts.bits &= UINT32_MAX;  // the word's lower SuperSlab
    if (starts.bits != 0 && !is_foreign(starts.highest(), wary)) return starts.highest();
  }
  return kNone;
}

bool Space::is_foreign(size_t slab, const Cursors* wary) const {
  const uint16_t home = homes_[slab / kSlabsPerSuperSlab];
  return wary != nullptr && home >= kLivedIn && home != kLivedIn + wary->cpu + 1;
}

void Space::move_hole_cursor(size_t word, Cursors* cursors) {
  if (cursors == nullptr) return holes_.correct_around(word);
  if (cursors->hole_word == word + 1) return;
  if (const size_t left = cursors->hole_word.exchange(word + 1); left != 0)
    holes_.correct_around(left - 1);
}

bool Space::claim_hole(size_t first, size_t count, Cursors* cursors) {
  if (!holes_.claim_uncorrected(first, count)) return false;
  move_hole_cursor(first / 64, cursors);
  usage_->free_tiles.subtract(count);
  usage_->note_peak();
  return true;
}

bool Space::claim_from_slabs(size_t slab, size_t tiles, Cursors* cursors) {
  const size_t count = ceil_div(tiles, kTilesPerSlab);
  if (!slabs_.claim_uncorrected(slab, count)) return false;
  const size_t home = slab / kSlabsPerSuperSlab;
  if (cursors == nullptr) {
    slabs_.correct_around(slab / 64);
  } else if (cursors->home != home + 1) {
    const size_t left = cursors->home.exchange(home + 1);
    if (left != 0) slabs_.correct_around((left - 1) * kSlabsPerSuperSlab / 64);
    if (cursors->has_own && left != 0) homes_[left - 1] = cursors->cpu + 1;
    if (cursors->has_own) homes_[home] = kLivedIn + cursors->cpu + 1;
  }
  if (const size_t rest = -tiles % kTilesPerSlab; rest != 0) {
    const size_t hole = slab * kTilesPerSlab + tiles;
    usage_->free_tiles.add(rest);
    holes_.release(hole, rest);
    move_hole_cursor(hole / 64, cursors);
  }
  count_claimed(count);
  return true;
}

void Space::release_tiles(Tiles tiles) {
  const size_t head = std::min(tiles.count, -tiles.first % kTilesPerSlab);
  const size_t slabs = (tiles.count - head) / kTilesPerSlab;
  const size_t tail = (tiles.count - head) % kTilesPerSlab;
  if (head != 0) release_hole(tiles.first, head);
  if (slabs != 0) release_slabs((tiles.first + head) / kTilesPerSlab, slabs);
  if (tail != 0) release_hole(tiles.first + tiles.count - tail, tail);
}

// Whoever frees a slab's last tile takes all eight out of the holes, and frees the slab. If that
// claim fails, another thread has claimed tiles here for good, and will pass this way in turn.
void Space::release_hole(size_t first, size_t count) {
  usage_->free_tiles.add(count);
  holes_.release(first, count);
  const size_t slab = first / kTilesPerSlab;
  if (!holes_.claim(slab * kTilesPerSlab, kTilesPerSlab)) return;
  release_slabs(slab, 1);
  usage_->free_tiles.subtract(kTilesPerSlab);
}

size_t Space::claim_lowest_slabs(size_t count, Alignment alignment) {
  const size_t first = slabs_.claim_lowest(count, alignment, is_tight() ? kCandidatesWhenTight : 1);
  if (first != kNone) count_claimed(count);
  return first;
}

bool Space::claim_slabs(size_t first, size_t count) {
  if (!slabs_.claim(first, count)) return false;
  count_claimed(count);
  return true;
}

void Space::release_slabs(size_t first, size_t count) {
  for_each_word(first, count, [&](size_t word, uint64_t mask) {
    if ((dirty_[word].load(std::memory_order_relaxed) & mask) != mask) {
      dirty_[word].fetch_or(mask, std::memory_order_relaxed);
    }
    return true;
  });
  HUGESLAB_ASSERT(*used_slabs_ >= count);
  used_slabs_->subtract(count);
  slabs_.release(first, count);
  if (watcher_ != nullptr) watcher_->slabs_freed(first, count);
}

void Space::count_claimed(size_t slabs) {
  used_slabs_->add(slabs);
  usage_->note_peak();
}

}  // namespace hugeslab::heap
