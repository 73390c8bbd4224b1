// Every invariant of a heap at rest, in one place. Tests run it under stress.
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "heap/heap.hpp"
#include "os/error.hpp"

namespace hugeslab::heap {

class Validator {
 public:
  Validator(const Heap& heap, Node& node) : heap_(heap), node_(node) {}

  void run() {
    ptrdiff_t granted = 0;
    for (size_t seat = 0; seat < node_.seats.count(); ++seat) {
      Front* const front = node_.seats.front(seat);
      if (front == nullptr) continue;
      granted += check(*front);
      if (const size_t tiles = node_.seats.tiles_cut_for(seat); tiles != 0) {
        cut_[reinterpret_cast<char*>(front) - kCacheLine] = tiles;
      }
    }
    expect(granted == node_.seats.granted(), "the fronts' limits add up", node_.id);
    check(node_.arena, node_.metadata_slabs * kTilesPerSlab);
    if (node_.growth.zone.tile_count() != 0) check(node_.growth.zone, 0);
    expect(std::reduce(tiles_ + kFirstLongClass, tiles_ + kLargeTag) == node_.usage.long_tiles,
           "the count of long classes' tiles is right", node_.id);
    for (unsigned tag = 1; tag < kTagCount; ++tag) {
      const Usage::Class& usage = node_.usage.classes[tag];
      expect(tiles_[tag] == usage.tiles, "a class's count of tiles is right", tag);
      expect(out_[tag] == usage.blocks + counted_[tag], "a class's count of blocks is right", tag);
      if (tag != kLargeTag) check(node_.pools[tag], tag);
    }
  }

 private:
  static void require(bool holds, const char* invariant, size_t where) {
    if (!holds) throw Error(std::string("not so: ") + invariant + ", at " + std::to_string(where));
  }
  // For what a member's death may leave untrue.
  void expect(bool holds, const char* invariant, size_t where) const {
    require(holds || node_.root != nullptr, invariant, where);
  }

  void check(const Pool& pool, unsigned tag) {
    const uint64_t state = pool.state_.load();
    const uint32_t full = state >> Pool::kFull;
    const uint32_t places = full | static_cast<uint32_t>(state);
    require((full & state) == 0, "no place is both full and empty", tag);
    expect((places & (places + 1)) == 0, "no place is held", tag);
    for (size_t slot = 0; slot < size_t{Pool::kMaxPlaces} * pool.batch(); ++slot) {
      if ((full >> slot / pool.batch() & 1) != 0) check_cached(pool.blocks_[slot], tag);
    }
  }

  void check(const Zone& zone, size_t first) {
    const FreeMap& map = zone.space.map();
    size_t used_tiles = 0;
    for (size_t tile = first, length = 0; tile < zone.tile_count(); tile += length) {
      if (&zone != &node_.arena && !node_.growth.is_mapped(tile)) {
        require(!map.is_free(tile), "a vacant tile is not free", tile);
        length = kTilesPerSuperSlab;
        continue;
      }
      const unsigned tag = zone.tags()[tile].get();
      require(tag < kTagCount, "a tag is known", tile);
      length = 1;
      if (map.is_free(tile)) {
        require(tag == kNoTag, "a free tile has no tag", tile);
        expect(map.is_advertised(tile / 64), "free space is in the hints", tile);
        continue;
      }
      if (const auto front = cut_.find(zone.start_of(tile)); front != cut_.end()) {
        length = front->second;
      } else if (tag == kLargeTag) {
        length = zone.large_at(tile).tiles;
        out_[tag] += large_count(zone.large_at(tile).coloured);
      } else if (tag != kNoTag && (zone.records()[tile].back == 0 || node_.root == nullptr)) {
        length = check_run(zone, tile, tag);
      } else {
        expect(false, "a tile is free or in use", tile);
      }
      require(length != 0 && tile + length <= zone.tile_count(), "a run is in its zone", tile);
      require(!map.crosses_boundary(tile, length), "a run crosses no boundary", tile);
      for (size_t inner = tile; inner < tile + length; ++inner) {
        require(!map.is_free(inner), "a run is whole", inner);
        require(inner == tile || is_small(tag) || zone.tags()[inner].kind == kNoTag,
                "no block starts in a large one", inner);
      }
      used_tiles += length;
    }
    expect(used_tiles == zone.space.used_tiles(), "the count of tiles is right", node_.id);
  }

  // Returns its tiles.
  size_t check_run(const Zone& zone, size_t run, unsigned tag) {
    const Record& record = zone.records()[run];
    const SizeClass& shape = kClasses[tag];
    const size_t lead = record.colour();
    require(record.back == 0 && record.blocks != 0 && record.tiles != 0, "tag is class", run);
    require(lead + size_t{record.blocks} * shape.size <= record.tiles * kTileSize, "a colour fits",
            run);

    std::vector<bool> has_start(record.tiles);
    for (size_t block = 0; block < record.blocks; ++block)
      has_start[(lead + block * shape.size) / kTileSize] = true;
    for (size_t back = 0; back < record.tiles; ++back) {
      const Tag& each = zone.tags()[run + back];
      const Record& own = zone.records()[run + back];
      expect(each.get() == (has_start[back] ? tag : kNoTag), "a run's later tiles are tagged", run);
      require(each.kind == kNoTag ||
                  (own.back == back * sizeof(Record) && own.lines == record.lines &&
                   own.origin == record.origin && own.reciprocal == shape.reciprocal),
              "tag is class", run);
    }
    const Marks marks = zone.marks_of(run);
    for (size_t line = 0; line < marks.lines(); ++line)
      require(lines_.insert(marks.first_line() + line).second, "a line has one run", run);
    const bool listed = zone.listed().leads_to(tag, run);
    require(!listed || (record.held && marks.count() != 0), "a listed run has a free block", run);
    expect(listed || !record.held, "a run that collects can be found", run);
    expect(listed || marks.count() < record.blocks, "an unused run can be found", run);
    out_[tag] += record.blocks - marks.count();
    tiles_[tag] += record.tiles;
    return record.tiles;
  }

  // Returns what its limits add up to.
  ptrdiff_t check(Front& front) {
    const bool ours = heap_.fronts().of(front.cpu) == &front;
    require(!ours || (front.claimant == nullptr && !heap_.fronts().is_closed(front)),
            "no front is claimed or closed", front.cpu);
    ptrdiff_t granted = 0;
    for (unsigned tag = 0; tag < kTagCount; ++tag) {
      require(*front.slot(front.bounds[tag].floor) == nullptr, "a stack stands on null", tag);
      require(std::max(front.count(tag), front.room(tag)) <= front.depth(tag),
              "a stack is within its bounds", tag);
      if (is_small(tag)) granted += static_cast<ptrdiff_t>(front.room(tag) * kClasses[tag].size);
      counted_[tag] += front.out[tag] - front.marked[tag];
      for (void* block : std::span(front.slot(front.bounds[tag].floor + 1), front.count(tag))) {
        check_cached(block, tag);
      }
    }
    expect(granted == front.granted, "a front's limits add up", front.cpu);
    return granted;
  }

  void check_cached(void* block, unsigned tag) {
    const auto where = reinterpret_cast<uintptr_t>(block);
    const Zone& zone = node_.zone_with(block);
    require(zone.contains(block) && is_small(tag) && zone.tag_of(block) == tag,
            "a cached block is of its class and node", where);
    const Record& record = zone.records()[zone.run_of(block)];
    const size_t offset =
        static_cast<char*>(block) - zone.start_of(zone.run_of(block)) - record.colour();
    const size_t index = offset / kClasses[tag].size;
    require(offset % kClasses[tag].size == 0 && index < record.blocks,
            "a cached pointer starts a block", where);
    require((zone.marks_of(zone.run_of(block)).read(index / 64) >> index % 64 & 1) == 0,
            "a cached block is not also in its run", where);
    require(cached_.insert(block).second, "a block is cached once", where);
  }

  const Heap& heap_;
  Node& node_;
  size_t out_[kTagCount] = {};
  size_t counted_[kTagCount] = {};
  size_t tiles_[kTagCount] = {};
  std::unordered_set<void*> cached_;
  std::unordered_set<const ByteLine*> lines_;
  std::unordered_map<char*, size_t> cut_;  // fronts among the blocks, and their tiles
};

std::string Heap::validate() const {
  try {
    for (Node* node : nodes()) Validator(*this, *node).run();
    return {};
  } catch (const Error& fault) {
    return fault.what();
  }
}

}  // namespace hugeslab::heap
