#include "heap/growth.hpp"

#include "os/memory.hpp"

namespace hugeslab::heap {
namespace {

// A step is an eighth of the growth so far, within these bounds, in SuperSlabs.
constexpr size_t kMinStep = 2;
constexpr size_t kMaxStep = 16;

// A program that asks for more than this at once may never touch most of it.
constexpr size_t kMaxPopulate = 256 * MiB;

}  // namespace

bool Growth::place(std::span<char> reserved, Usage& usage, Policy policy) {
  policy_ = policy;
  // Ample: the tags take 1/65,536 of the zone, eager metadata no more, the rest under 1/100.
  const size_t tag_bytes = reserved.size() / kSlabSize;
  const size_t eager_bytes = round_up(tag_bytes + 16 * KiB, os::page_size());
  const size_t metadata_bytes = round_up(eager_bytes + reserved.size() / 100, kHugePage);
  const size_t bytes = reserved.size() - metadata_bytes - round_up(tag_bytes, kHugePage);

  char* const base = reserved.data() + metadata_bytes;
  char* const end = reserved.data() + reserved.size();
  if (!os::commit(reserved.data(), eager_bytes) || !os::commit(end - tag_bytes, tag_bytes)) {
    return false;
  }
  if (policy.bind_to >= 0) os::prefer_node(reserved.data(), reserved.size(), policy.bind_to);

  Layout eager(reserved.data());
  Layout lazy(reserved.data() + eager_bytes);
  zone.place(eager, lazy, bytes / kSlabSize, usage);
  zone.locate(base, reinterpret_cast<Tag*>(end) - (end - base) / kSlabSize);
  vacant_.place(eager, bytes / kHugePage);
  vacant_.release(0, bytes / kHugePage);
  return true;
}

bool Growth::grow(size_t slabs, size_t spare, size_t alignment) {
  const Placement placement = {
      .alignment = ceil_div(alignment, kHugePage),
      .phase = reinterpret_cast<uintptr_t>(zone.address_of(0)) / kHugePage};
  const size_t needed = ceil_div(slabs, kSlabsPerSuperSlab);
  const size_t step = std::clamp(bytes_ / kHugePage / 8, kMinStep, kMaxStep);
  if (slabs > zone.slab_count()) return false;

  for (size_t count = std::max(ceil_div(slabs + spare, kSlabsPerSuperSlab), step);;
       count = needed) {
    if (const size_t first = vacant_.claim_lowest(count, placement); first != kNone) {
      if (map(first, count)) {
        bytes_.add(count * kHugePage);
        reach_ = std::max<size_t>(reach_, (first + count) * kHugePage);
        zone.add(first * kSlabsPerSuperSlab, count * kSlabsPerSuperSlab);
        return true;
      }
      unmap(first, count);
    }
    if (count == needed) return false;
  }
}

bool Growth::map(size_t first, size_t count) {
  char* const start = zone.address_of(first * kSlabsPerSuperSlab);
  const size_t bytes = count * kHugePage;
  if (!os::commit(start, bytes)) return false;
  for (const auto array : zone.lazy_metadata((first + count) * kSlabsPerSuperSlab)) {
    if (!os::commit(array.data(), array.size())) return false;
  }
  if (policy_.bind_to >= 0) os::prefer_node(start, bytes, policy_.bind_to);
  if (policy_.populate || bytes_ != 0) os::prefer_huge_pages(start, bytes);
  // If this fails the pages come at their first touch, as they would under glibc.
  if (policy_.populate && bytes <= kMaxPopulate) os::populate(start, bytes);
  return true;
}

// Pages that the kernel won't take back stay out of use: vacant ones must read as zero.
void Growth::unmap(size_t first, size_t count) {
  if (os::decommit(zone.address_of(first * kSlabsPerSuperSlab), count * kHugePage)) {
    vacant_.release(first, count);
  }
}

size_t Growth::shrink(size_t first, size_t count) {
  const size_t end = (first + count) / kSlabsPerSuperSlab;
  size_t returned = 0;
  for (size_t from = ceil_div(first, kSlabsPerSuperSlab); from < end;) {
    size_t to = from;
    while (to < end && zone.withdraw(to * kSlabsPerSuperSlab, kSlabsPerSuperSlab)) ++to;
    if (to > from) unmap(from, to - from);
    returned += (to - from) * kHugePage;
    from = to + 1;
  }
  bytes_.subtract(returned);
  return returned;
}

}  // namespace hugeslab::heap
