// A node's large blocks, between its cache and its zones.
//
// First fit keeps the live blocks low and the free slabs together. A cache that reused a block
// wherever it lay, or pushed new ones above those it holds, would let one long-lived block split an
// empty arena. So it works only below a line: the live blocks' total length, plus some slack.
#include <cerrno>
#include <cstring>

#include "heap/node.hpp"

namespace hugeslab::heap {
namespace {

// With nothing live, half of this holds the longest block that is cached.
constexpr size_t kLeastSlack = 2 * kMaxCachedSlabs;

// In one call, because other cores may keep filling the cache.
constexpr size_t kMaxEvictions = LargeCache::kLengths.size() * LargeCache::kPlaces;

// A grown block of this size goes back to the kernel when it is freed.
constexpr size_t kVeryLarge = 64 * MiB;

}  // namespace

// Half of it is for the cache, and half for the holes that first fit leaves anyway.
size_t Node::large_slack() const {
  const size_t all = bytes() / kSlabSize;
  const size_t spare = all - std::min<size_t>(all, usage.slabs.now);
  return std::min<size_t>(usage.large_slabs, spare / 2) + std::min(all / 8, kLeastSlack);
}

void* Node::take_large(size_t slabs, size_t alignment, bool zeroed) {
  // Each zone has a line. The growth's cached blocks serve only while the arena alone is too small.
  const size_t grown_line = usage.large_slabs + large_slack();
  const size_t line = metadata_slabs + grown_line;
  const bool outgrown = usage.slabs.now >= arena.slab_count();
  if (void* cached = alignment <= kSlabSize ? large_cache.take(slabs) : nullptr) {
    Zone& zone = zone_with(cached);
    if (&zone == &arena ? zone.slab_of(cached) < line
                        : outgrown && zone.slab_of(cached) < grown_line) {
      zone.open_large(cached);
      return zeroed ? std::memset(cached, 0, slabs * kSlabSize) : cached;
    }
    zone.give_large(cached);
  }

  for (size_t left = kMaxEvictions; left != 0 && large_cache.slabs() != 0; --left) {
    void* block = arena.take_large(slabs, alignment, zeroed, line);
    if (block == nullptr && outgrown)
      block = growth.zone.take_large(slabs, alignment, zeroed, grown_line);
    if (block != nullptr) return block;
    if (!evict_next_large()) break;
  }
  void* const block = arena.take_large(slabs, alignment, zeroed);
  if (block != nullptr || growth.bytes() == 0) return block;
  return growth.zone.take_large(slabs, alignment, zeroed);
}

void Node::give_large(void* block) {
  Zone& zone = zone_with(block);
  const size_t slabs = zone.close_large(block);
  const size_t budget = large_slack() / 2;
  if (slabs > budget || !large_cache.put(block, slabs)) {
    zone.give_large(block);
    if (&zone == &growth.zone && slabs * kSlabSize >= kVeryLarge) {
      const int saved_errno = errno;
      growth.shrink(zone.slab_of(block), slabs);
      errno = saved_errno;
    }
  }
  for (size_t left = kMaxEvictions; left != 0 && large_cache.slabs() > budget; --left) {
    if (!evict_next_large()) break;
  }
}

bool Node::resize_large(void* block, size_t slabs) {
  Zone& zone = zone_with(block);
  return zone.resize_large(block, slabs) ||
         (evict_large(block, slabs) && zone.resize_large(block, slabs));
}

bool Node::evict_next_large() {
  void* const block = large_cache.take_next();
  if (block != nullptr) zone_with(block).give_large(block);
  return block != nullptr;
}

bool Node::evict_large(const void* start, size_t slabs) {
  return large_cache.evict(start, slabs, [&](void* block) { zone_with(block).give_large(block); });
}

}  // namespace hugeslab::heap
