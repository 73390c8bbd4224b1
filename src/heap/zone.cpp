// A zone's layout and its large blocks. Small blocks are in zone_small.cpp.
#include "heap/zone.hpp"

#include <cstring>

namespace hugeslab::heap {

void Zone::place(Layout& eager, Layout& lazy, size_t slabs, Usage& usage, size_t fence) {
  slab_count_ = slabs;
  usage_ = &usage;
  free_.place(eager, slabs, fence);
  dirty_ = eager.take<RunMap::Word>(slabs / kSlabsPerSuperSlab);
  homes_ = eager.take<Relaxed<uint16_t>>(slabs / kSlabsPerSuperSlab);
  partial_.place(lazy, eager, slabs, kLastClass + 1);
  extents_ = lazy.take<uint32_t>(slabs);
  lines_ = lazy.take<SlabLine>(slabs);
  rests_ = lazy.take<BitmapRest>(slabs);
}

void Zone::locate(char* base, Tag* tags) {
  base_ = base;
  tags_ = tags;
}

std::array<std::span<std::byte>, 4> Zone::lazy_metadata(size_t slabs) const {
  return {std::as_writable_bytes(partial_.leaves(slabs)),
          std::as_writable_bytes(std::span(extents_, slabs)),
          std::as_writable_bytes(std::span(lines_, slabs)),
          std::as_writable_bytes(std::span(rests_, slabs))};
}

// The dirty bits are relaxed here and below: they travel with the slabs, through the free map.
void Zone::add(size_t first, size_t count) {
  for_each_word(first, count, [&](size_t word, uint32_t mask) {
    dirty_[word].fetch_and(~mask, std::memory_order_relaxed);
    return true;
  });
  free_.release(first, count);
}

void Zone::release(size_t first, size_t count) {
  for_each_word(first, count, [&](size_t word, uint32_t mask) {
    if ((dirty_[word].load(std::memory_order_relaxed) & mask) != mask) {
      dirty_[word].fetch_or(mask, std::memory_order_relaxed);
    }
    return true;
  });
  free_.release(first, count);
}

void* Zone::take_large(size_t slabs, size_t alignment, bool zeroed, size_t below) {
  if (slabs > slab_count_) return nullptr;
  const size_t first =
      free_.claim_lowest(slabs, {.alignment = ceil_div(alignment, kSlabSize),
                                 .phase = reinterpret_cast<uintptr_t>(base_) >> kSlabShift,
                                 .below = below});
  if (first == kNone) return nullptr;
  extents_[first] = slabs;
  open_large(address_of(first));

  for (size_t slab = first; zeroed && slab < first + slabs; ++slab) {
    if ((dirty_[slab / 32].load(std::memory_order_relaxed) >> slab % 32 & 1) != 0) {
      std::memset(address_of(slab), 0, kSlabSize);
    }
  }
  return address_of(first);
}

void Zone::open_large(void* block) {
  const size_t first = slab_of(block);
  tags_[first] = kLargeTag;
  usage_->slabs.add(extents_[first]);
  usage_->large_slabs.add(extents_[first]);
  usage_->large_blocks.add(1);
}

size_t Zone::close_large(void* block) {
  const size_t first = slab_of(block);
  tags_[first] = kNoTag;
  usage_->slabs.subtract(extents_[first]);
  usage_->large_slabs.subtract(extents_[first]);
  usage_->large_blocks.subtract(1);
  return extents_[first];
}

void Zone::give_large(void* block) { release(slab_of(block), extents_[slab_of(block)]); }

bool Zone::resize_large(void* block, size_t slabs) {
  const size_t first = slab_of(block);
  const size_t before = extents_[first];
  if (slabs > before) {
    if (free_.crosses_fence(first, slabs)) return false;
    if (!free_.claim(first + before, slabs - before)) return false;
    usage_->slabs.add(slabs - before);
    usage_->large_slabs.add(slabs - before);
  }
  extents_[first] = slabs;
  if (slabs < before) {
    usage_->slabs.subtract(before - slabs);
    usage_->large_slabs.subtract(before - slabs);
    release(first + slabs, before - slabs);
  }
  return true;
}

size_t Zone::usable_size(const void* block) const {
  const size_t slab = slab_of(block);
  if (tags_[slab] != kLargeTag) return kClasses[tags_[slab]].size;
  return block == address_of(slab) ? extents_[slab] * kSlabSize : 0;
}

}  // namespace hugeslab::heap
