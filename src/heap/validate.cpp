// Every invariant of a heap at rest, in one place. Tests run it under stress.
#include <unordered_map>
#include <unordered_set>

#include "heap/heap.hpp"
#include "os/error.hpp"

namespace hugeslab::heap {

class Validator {
 public:
  explicit Validator(const Heap& heap) : heap_(heap) {}

  void run() {
    for (const Node* node : heap_.nodes()) check(*node);
    for (Front* front : heap_.fronts().all()) check(*front);
  }

 private:
  struct Tally {
    size_t blocks[kLastClass + 1] = {};
    size_t runs[kLastClass + 1] = {};
    size_t slabs = 0;
    size_t large_blocks = 0;
    size_t large_slabs = 0;
    size_t cached_slabs = 0;
  };

  static void require(bool holds, const char* invariant, size_t where) {
    if (!holds) throw Error(std::string("not so: ") + invariant + ", at " + std::to_string(where));
  }

  void check(const Node& node) {
    const auto places = node.large_cache.places();
    for (size_t place = 0; place < places.size(); ++place) {
      void* const block = places[place].load();
      const size_t length = LargeCache::kLengths[place / LargeCache::kPlaces];
      require(block == nullptr || cached_large_.emplace(block, length).second,
              "a large block is cached once", place);
    }
    Tally tally;
    check(node, node.arena, node.metadata_slabs, tally);
    check(node, node.growth.zone, 0, tally);
    require(cached_large_.empty(), "a cached large block is a run of its node", node.id);
    require(tally.slabs == node.usage.slabs.now, "the count of slabs is right", node.id);
    require(tally.large_blocks == node.usage.large_blocks &&
                tally.large_slabs == node.usage.large_slabs &&
                tally.cached_slabs == node.large_cache.slabs(),
            "large blocks are counted", node.id);
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      const Usage::Class& usage = node.usage.classes[tag];
      require(tally.runs[tag] == usage.runs, "a class's count of runs is right", tag);
      require(tally.blocks[tag] == usage.blocks.now, "a class's count of blocks is right", tag);

      const Pool& pool = node.pools[tag];
      const uint64_t state = pool.state_.load();
      const uint32_t full = state >> Pool::kFull;
      const uint32_t places = full | static_cast<uint32_t>(state);
      require((full & state) == 0 && (places & (places + 1)) == 0, "a place is full or empty", tag);
      for (size_t slot = 0; slot < Pool::kMaxPlaces * pool.batch(); ++slot) {
        if ((full >> slot / pool.batch() & 1) != 0) check_cached(pool.blocks_[slot], node, tag);
      }
    }
  }

  void check(const Node& node, const Zone& zone, size_t first_slab, Tally& tally) {
    const bool grown = &zone != &node.arena;
    for (size_t word = 0; word < zone.free_.words().size(); ++word) {
      require(zone.free_.is_advertised(word), "free slabs are in the hints", word);
    }
    for (size_t slab = first_slab; slab < zone.slab_count();) {
      if (grown && node.growth.vacant().is_free(slab / kSlabsPerSuperSlab)) {
        require(zone.free_.words()[slab / kSlabsPerSuperSlab] == 0, "vacant is not free", slab);
        slab += kSlabsPerSuperSlab;
        continue;
      }
      const unsigned tag = zone.tags_[slab];
      require(tag < kTagCount, "a tag is known", slab);
      const auto cached = cached_large_.extract(zone.address_of(slab));
      const bool free = zone.free_.is_free(slab);
      require(!cached || (tag == kNoTag && !free && zone.extents_[slab] == cached.mapped()),
              "a cached large block is closed, and on its shelf", slab);
      require(cached || (tag == kNoTag) == free, "a slab is free or tagged", slab);
      require(zone.state(slab).open_for() == (is_small(tag) ? tag : 0), "tag is class", slab);
      if (free) {
        ++slab;
        continue;
      }
      const size_t length = is_small(tag) ? kClasses[tag].slabs : zone.extents_[slab];
      require(length != 0 && slab + length <= zone.slab_count(), "a run is in its zone", slab);
      require(!zone.free_.crosses_fence(slab, length), "a run crosses no fence", slab);
      for (size_t inner = 1; inner < length; ++inner) {
        const Slab& state = zone.state(slab + inner);
        require(!zone.free_.is_free(slab + inner) && state.open_for() == 0, "a run is whole", slab);
        require(is_small(tag)
                    ? zone.tags_[slab + inner] == tag && zone.extents_[slab + inner] == inner
                    : zone.tags_[slab + inner] == kNoTag,
                "a run's later slabs are marked", slab);
      }
      if (is_small(tag)) {
        tally.blocks[tag] += check_run(node, zone, slab, tag);
        ++tally.runs[tag];
      } else if (!cached) {
        ++tally.large_blocks;
        tally.large_slabs += length;
      }
      (cached ? tally.cached_slabs : tally.slabs) += length;
      slab += length;
    }
  }

  // Returns how many of its blocks are out.
  size_t check_run(const Node& node, const Zone& zone, size_t run, unsigned tag) {
    const size_t capacity = kClasses[tag].blocks;
    const size_t free = zone.state(run).free_blocks(tag);
    size_t bits = 0;
    for (size_t word = 0; word * 64 < capacity; ++word) {
      bits += std::popcount(zone.bitmap(run, word).load());
    }
    require(bits == free, "a run's count matches its bitmap", run);
    require(free < capacity, "an empty run is retired", run);
    const auto is_current = [&](const Front* front) {
      return front->node == &node && front->habits[&zone != &node.arena].current[tag] == run + 1;
    };
    require(free == 0 || zone.partial_.highest(tag, run) == run ||
                std::ranges::any_of(heap_.fronts().all(), is_current),
            "a run with free blocks can be found", run);
    return capacity - free;
  }

  void check(Front& front) {
    require(front.claimant.load() == nullptr, "no front is claimed", front.cpu);
    size_t granted = 0;
    for (unsigned stack = 0; stack <= kOutbox; ++stack) {
      const auto [floor, ceiling] = front.bounds[stack];
      require(*front.slot(floor) == nullptr, "a stack stands on null", stack);
      require(front.count(stack) <= ceiling - floor && front.room(stack) <= ceiling - floor,
              "a stack is within its bounds", stack);
      if (is_small(stack)) granted += front.room(stack) * kClasses[stack].size;
      for (void* block : std::span(front.slot(floor + 1), front.count(stack))) {
        Node* const node = heap_.node_of(block);
        require(node != nullptr && (node == front.node) == (stack != kOutbox),
                "a front's blocks are local, and its outbox's are not", stack);
        check_cached(block, *node, stack == kOutbox ? node->zone_of(block)->tag_of(block) : stack);
      }
    }
    require(granted == front.granted_bytes, "a front's limits add up", front.cpu);
  }

  void check_cached(void* block, const Node& node, unsigned tag) {
    const auto where = reinterpret_cast<uintptr_t>(block);
    const Zone* const zone = node.zone_of(block);
    require(zone != nullptr && is_small(tag) && zone->tag_of(block) == tag,
            "a cached block is of its class and node", where);
    const size_t run = zone->slab_of(block) - zone->extents_[zone->slab_of(block)];
    const size_t offset = static_cast<char*>(block) - zone->address_of(run);
    const size_t index = offset / kClasses[tag].size;
    require(offset % kClasses[tag].size == 0, "a cached pointer starts a block", where);
    require((zone->bitmap(run, index / 64).load() >> index % 64 & 1) == 0,
            "a cached block is not also in its slab", where);
    require(cached_.insert(block).second, "a block is cached once", where);
  }

  const Heap& heap_;
  std::unordered_set<void*> cached_;
  std::unordered_map<void*, size_t>
      cached_large_;  // with their lengths, until their slabs are seen
};

std::string Heap::validate() const {
  try {
    Validator(*this).run();
    return {};
  } catch (const Error& fault) {
    return fault.what();
  }
}

}  // namespace hugeslab::heap
