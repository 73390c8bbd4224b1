#include "heap/growth.hpp"

#include <cerrno>
#include <cstring>

#include "os/error.hpp"
#include "os/memory.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kSuperSlabsPerHeader = 8;  // whose metadata is mapped together
constexpr size_t kLazyBytes = 4 * MiB;
constexpr size_t kLongestStretch = 64 * MiB / kTileSize;  // that a stopped thread can hide
constexpr size_t kWorthADrain = 4 * MiB / kTileSize;
constexpr size_t kMoveWholeBytes = 32 * MiB;

// Reading a page that was never touched costs no memory.
bool is_zero(const char* start, size_t bytes) {
  return start[0] == 0 && std::memcmp(start, start + 1, bytes - 1) == 0;
}

// Not Relaxed::raise(), which may lose: what lies beyond a bound would never go back.
void raise_surely(Relaxed<size_t>& bound, size_t value) {
  for (size_t seen = 0; (seen = bound) < value && !bound.replace(seen, value);) continue;
}

}  // namespace

bool Growth::lay_out(std::span<char> reserved, Usage& usage, bool lazy) {
  lazy_ = lazy;
  // Ample: the eager metadata takes under 1/12,000 of the zone, and the lazy under 1/56.
  const size_t tag_bytes = reserved.size() / kTileSize * sizeof(Tag);
  const size_t eager_bytes = round_up(reserved.size() / 12'000 + 16 * KiB, os::page_size());
  const size_t metadata_bytes = round_up(eager_bytes + reserved.size() / 56, kHugePage);
  const size_t bytes = reserved.size() - metadata_bytes - round_up(tag_bytes, kHugePage);
  const size_t super_slabs = bytes / kHugePage;

  char* const base = reserved.data() + metadata_bytes;
  char* const end = reserved.data() + reserved.size();
  if (!os::commit(reserved.data(), eager_bytes) || !os::make_readable(end - tag_bytes, tag_bytes)) {
    return false;
  }
  gap_.open({reserved.data() + eager_bytes, base + bytes}, metadata_bytes - eager_bytes);

  Layout eager(reserved.data());
  Layout later(reserved.data() + eager_bytes);
  zone.lay_out(eager, later, bytes / kTileSize, kNoBoundary, usage, Usage::kGrowth);
  zone.locate(base, reinterpret_cast<Tag*>(end) - (end - base) / kTileSize);
  zone.space.divide = 1;
  mapped_ = eager.take<Relaxed<bool>>(super_slabs);
  has_metadata_ = eager.take<std::atomic<bool>>(ceil_div(super_slabs, kSuperSlabsPerHeader));
  vacant_.lay_out(eager, super_slabs);
  vacant_.release(0, super_slabs);
  HUGESLAB_ASSERT(eager.end(1) <= reserved.data() + eager_bytes && later.end(1) <= base);
  return true;
}

Growth::SuperSlabs Growth::map(Space::End end, size_t tiles, size_t alignment) {
  if (closed_ || tiles > zone.tile_count()) return {};
  const size_t count = ceil_div(tiles, kTilesPerSuperSlab);
  const Alignment aligned = {ceil_div(alignment, kHugePage),
                             reinterpret_cast<uintptr_t>(zone.start_of(0)) / kHugePage};
  while (true) {
    const size_t first =
        end == Space::End::kTop ? vacant_.find_highest(count) : vacant_.find_lowest(count, aligned);
    if (first == kNone) return {};
    if (!vacant_.claim(first, count)) continue;
    const bool huge = end == Space::End::kTop && (!lazy_ || bytes_ >= kLazyBytes);
    if (map_claimed({first, count}, end, huge)) return {first, count};
    if (errno != EEXIST) return {};
  }
}

// SuperSlabs with another mapping among them stay out of use: EEXIST.
bool Growth::map_claimed(SuperSlabs claimed, Space::End end, bool huge) {
  const size_t first = tile_of(claimed.first);
  const size_t bytes = claimed.count * kHugePage;
  if (!gap_.map(zone.start_of(first), bytes, huge)) {
    if (errno != EEXIST) vacant_.release(claimed.first, claimed.count);
    return false;
  }
  if (!map_metadata(claimed)) {
    if (gap_.give_back(zone.start_of(first), bytes)) vacant_.release(claimed.first, claimed.count);
    errno = ENOMEM;
    return false;
  }
  std::fill_n(mapped_ + claimed.first, claimed.count, true);
  peak_bytes_.raise(bytes_.add(bytes));
  // The divide moves so that they lie on their own side.
  if (end == Space::End::kTop) {
    raise_surely(top_count_, zone.tile_count() / kTilesPerSuperSlab - claimed.first);
    if (zone.space.divide > first) zone.space.divide = first;
  } else {
    raise_surely(bottom_end_, claimed.first + claimed.count);
    raise_surely(zone.space.divide, first + tile_of(claimed.count));
  }
  return true;
}

// Several threads may map the same piece. It stays for good, since a thread may look at the record
// of a run that has retired.
bool Growth::map_metadata(SuperSlabs claimed) {
  constexpr size_t kTiles = tile_of(kSuperSlabsPerHeader);
  size_t from = claimed.first / kSuperSlabsPerHeader;
  size_t to = ceil_div(claimed.first + claimed.count, kSuperSlabsPerHeader);
  while (from < to && has_metadata_[from]) ++from;
  if (from == to) return true;

  const auto end_of = [&](size_t header) { return std::min(header * kTiles, zone.tile_count()); };
  const size_t first = from * kTiles;
  if (!os::commit(zone.tags() + first, (end_of(to) - first) * sizeof(Tag))) return false;
  for (const auto array : zone.lazy_metadata(first, end_of(to) - first)) {
    if (!gap_.take_shared(array.data(), array.size()) || !os::commit(array.data(), array.size()))
      return false;
  }
  for (; from < to; ++from) {
    if (!has_metadata_[from].exchange(true))
      zone.add_lines(from * kTiles, end_of(from + 1) - from * kTiles);
  }
  return true;
}

size_t Growth::add_and_keep(SuperSlabs mapped, size_t tiles, bool may_lead) {
  const size_t first = tile_of(mapped.first);
  size_t lead = may_lead ? std::min(zone.space.map().free_below(first, tiles), tiles) : 0;
  if (lead != 0 && !zone.space.claim_at(first - lead, lead, Space::kLarge)) lead = 0;
  zone.space.add(first, tile_of(mapped.count), tiles - lead);
  return first - lead;
}

bool Growth::extend(size_t first, size_t tiles) {
  if (closed_ || tiles > zone.tile_count() - first) return false;
  const size_t vacant = first + zone.space.map().free_from(first, tiles);
  if (vacant >= first + tiles || vacant % kTilesPerSuperSlab != 0) return false;
  const SuperSlabs more = {vacant / kTilesPerSuperSlab,
                           ceil_div(first + tiles - vacant, kTilesPerSuperSlab)};
  const auto end = first <= tile_of(bottom_end_) ? Space::End::kBottom : Space::End::kTop;
  if (!vacant_.claim(more.first, more.count) || !map_claimed(more, end, false)) return false;
  add(more);
  return true;
}

void Growth::unmap(SuperSlabs mapped) {
  HUGESLAB_ASSERT(mapped_[mapped.first] && bytes_ >= mapped.count * kHugePage);
  std::fill_n(mapped_ + mapped.first, mapped.count, false);
  // The kernel refuses if this would pass its limit on mappings.
  if (!gap_.give_back(zone.start_of(tile_of(mapped.first)), mapped.count * kHugePage)) {
    std::fill_n(mapped_ + mapped.first, mapped.count, true);
    os::discard(zone.start_of(tile_of(mapped.first)), mapped.count * kHugePage);
    return add(mapped);
  }
  bytes_.subtract(mapped.count * kHugePage);
  vacant_.release(mapped.first, mapped.count);
}

// Withdraws each row of free and `wanted` units, and hands its first tile and its length to `use`.
template <class Wanted, class Use>
void Growth::for_each_free_stretch(size_t unit, Wanted wanted, Use use) {
  const size_t bottom = tile_of(bottom_end_);
  const size_t top = std::max(tile_of(top_start()), bottom);
  for (const auto& [start, end] : {std::pair{size_t{0}, bottom}, {top, zone.tile_count()}}) {
    for (size_t from = start, to = 0; from < end; from = to) {
      const size_t most = std::min(end, from + kLongestStretch);
      for (to = from; to < most && wanted(to) && zone.space.map().is_free(to, unit);) to += unit;
      if (to > from && zone.space.withdraw(from, to - from)) {
        use(from, to - from);
      } else {
        to = from + unit;  // not beyond: another thread may have taken just that
      }
    }
  }
}

// Memory goes back at once until as much has gone as the heap has ever had. A heap that comes back
// for more is in the habit, and from then on the kernel takes the pages only if it needs them.
void Growth::purge() {
  if (zone.space.idle_tiles.exchange(0) <= 0) return;  // another thread is at it
  const os::KeepErrno keep_errno;
  bool lazily = returned_bytes_ >= peak_bytes_;
  if (lazily) {
    for_each_free_stretch(
        kTilesPerSlab, [&](size_t tile) { return zone.space.is_dirty(tile); },
        [&](size_t first, size_t count) {
          // Locked pages can only be unmapped.
          lazily = lazily && os::abandon(zone.start_of(first), count * kTileSize);
          zone.space.add(first, count);
        });
  }
  if (!lazily) trim();
}

void Growth::trim() {
  const os::KeepErrno keep_errno;
  zone.space.idle_tiles = 0;
  for_each_free_stretch(
      kTilesPerSuperSlab, [](size_t) { return true; },
      [&](size_t first, size_t count) {
        for (size_t tile = first; tile < first + count; tile += kTilesPerSlab) {
          if (zone.space.is_dirty(tile)) returned_bytes_.add(kSlabSize);
        }
        unmap({first / kTilesPerSuperSlab, count / kTilesPerSuperSlab});
      });
  for_each_free_stretch(
      kTilesPerSlab, [&](size_t tile) { return zone.space.is_dirty(tile); },
      [&](size_t first, size_t count) {
        os::discard(zone.start_of(first), count * kTileSize);
        returned_bytes_.add(count * kTileSize);
        zone.space.add(first, count);
      });
}

bool Growth::has_thinned_out() {
  const size_t used = zone.space.used_tiles();
  const size_t most = most_tiles_;
  most_tiles_.raise(used);
  return used + kWorthADrain < most / 4 * 3 && most_tiles_.replace(most, used) &&
         zone.space.small_tiles() > kWorthADrain;
}

void Growth::open_all() {
  zone.space.divide = 0;
  zone.space.map().advertise_all(0, tile_of(bottom_end_));
  zone.space.map().advertise_all(tile_of(top_start()), tile_of(top_count_));
}

void Growth::move_out(char* to, char* from, size_t bytes) {
  if (bytes <= kMoveWholeBytes) return static_cast<void>(std::memcpy(to, from, bytes));
  const os::KeepErrno keep_errno;
  for (size_t done = 0; done < bytes;) {
    const size_t to_page_end = kHugePage - reinterpret_cast<uintptr_t>(from + done) % kHugePage;
    const size_t piece = std::min(to_page_end, bytes - done);
    if (!is_zero(from + done, piece) || !is_zero(to + done, piece)) {
      std::memcpy(to + done, from + done, piece);
    }
    if (piece == kHugePage) os::discard(from + done, piece);
    done += piece;
  }
}

void Growth::clear(std::span<char> range) {
  const os::KeepErrno keep_errno;
  const size_t head =
      std::min(-reinterpret_cast<uintptr_t>(range.data()) % os::page_size(), range.size());
  size_t pages = round_down(range.size() - head, os::page_size());
  if (!os::discard(range.data() + head, pages)) pages = 0;
  std::ranges::fill(range.first(head), 0);
  std::ranges::fill(range.subspan(head + pages), 0);
}

}  // namespace hugeslab::heap
