// Random sequences of operations on each tier and on the whole heap, against simple references.
// RapidCheck shortens a failing sequence, and prints the RC_PARAMS that repeat it.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <map>
#include <set>

#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

// One random number, from which an operation draws all of its choices.
class Step {
 public:
  explicit Step(uint64_t dice) : dice_(dice) {}

  size_t below(size_t limit) { return std::exchange(dice_, dice_ / limit) % limit; }
  // Each power of two is as likely as the next.
  size_t up_to_bits(unsigned bits) { return below(size_t{2} << below(bits)); }

 private:
  uint64_t dice_;
};

// `Model` is built from the first step, applies the others, and is given a last look.
template <class Model>
void check_sequences() {
  const auto dice =
      rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint64_t>()));
  EXPECT_TRUE(rc::check([&] {
    Model model{Step(*dice)};
    for (const uint64_t step : *rc::gen::container<std::vector<uint64_t>>(dice)) {
      model.apply(Step(step));
    }
    model.finish();
  }));
}

// Far cheaper to compile than RC_ASSERT.
#define REQUIRE(condition) ((condition) ? void() : throw Error("not so: " #condition))

struct Metadata {
  std::vector<char> zeros = std::vector<char>(256 * KiB);
  Layout layout{zeros.data()};
};

class BitSetsModel {
 public:
  // Around the sizes at which the tree gains a level.
  explicit BitSetsModel(Step step) : members_((size_t{64} << 6 * step.below(3)) + step.below(3)) {
    sets_.lay_out(metadata_.layout, metadata_.layout, --members_, std::size(reference_));
  }

  void apply(Step step) {
    const unsigned set = step.below(std::size(reference_));
    std::set<size_t>& expected = reference_[set];
    size_t member = step.up_to_bits(19) % members_;
    if (step.below(2) == 0) member = members_ - 1 - member;

    const auto above = expected.lower_bound(member);
    REQUIRE(sets_.highest(set) == (expected.empty() ? kNone : *expected.rbegin()));
    REQUIRE(sets_.leads_to(set, member) == expected.contains(member));
    REQUIRE(sets_.highest(set, member) == (above == expected.begin() ? kNone : *std::prev(above)));

    if (step.below(2) == 0) {
      if (expected.insert(member).second) sets_.insert(set, member);
    } else {
      if (above != expected.end() && step.below(4) != 0) member = *above;
      REQUIRE(sets_.erase(set, member) == (expected.erase(member) == 1));
    }
  }

  void finish() {
    for (unsigned set = 0; set < std::size(reference_); ++set) {
      for (auto member = reference_[set].rbegin(); member != reference_[set].rend(); ++member) {
        REQUIRE(sets_.highest(set) == *member && sets_.erase(set, *member));
      }
      REQUIRE(sets_.highest(set) == kNone);
    }
  }

 private:
  Metadata metadata_;
  size_t members_;
  BitSets sets_;
  std::set<size_t> reference_[2];
};

TEST(Sequences, BitSetsAreOrderedSets) { check_sequences<BitSetsModel>(); }

class FreeMapModel {
 public:
  // One level of hints, or two.
  explicit FreeMapModel(Step step)
      : free_(32 * (1 + step.up_to_bits(9)), '1'),
        boundary_(step.below(2) == 0 ? kNoBoundary : 64 << step.below(4)) {
    map_.lay_out(metadata_.layout, free_.size(), boundary_);
    map_.release(0, free_.size());
  }

  void apply(Step step) {
    const size_t choice = step.below(6);
    const size_t count = 1 + step.up_to_bits(10);
    const size_t unit = step.below(free_.size());
    if (choice == 0) {
      const bool claimed = map_.claim(unit, count);
      REQUIRE(claimed == fits(unit, count));
      if (claimed) free_.replace(unit, count, count, '0');
    } else if (choice == 1) {
      claim_highest(1 + count % 64, {.units = size_t{1} << step.below(4), .phase = step.below(8)});
    } else if (choice == 2) {
      claim_lowest(count, {.units = size_t{1} << step.below(8), .phase = step.below(200)});
    } else if (choice == 3) {
      claim_lowest(count, {});
    } else if (const size_t first = free_.find('0', unit); first != std::string::npos) {
      const size_t used = std::min(count, std::min(free_.find('1', first), free_.size()) - first);
      map_.release(first, used);
      free_.replace(first, used, used, '1');
    }
  }

  void finish() {
    for (size_t unit = 0; unit < free_.size(); ++unit) {
      REQUIRE(map_.is_free(unit) == fits(unit, 1) && map_.is_advertised(unit / 64));
    }
  }

 private:
  bool fits(size_t first, size_t count) const {
    return first + count <= free_.size() && first / boundary_ == (first + count - 1) / boundary_ &&
           std::memchr(&free_[first], '0', count) == nullptr;
  }

  // An aligned search may pass over a fit, as long as it finds another.
  void take(size_t found, size_t nearest, size_t count, const Alignment& alignment) {
    REQUIRE(found == nearest || (alignment.units != 1 && found != kNone));
    if (found == kNone) return;
    REQUIRE((found + alignment.phase) % alignment.units == 0 && fits(found, count));
    REQUIRE(map_.claim(found, count));
    free_.replace(found, count, count, '0');
  }

  void claim_lowest(size_t count, const Alignment& alignment) {
    size_t first = -alignment.phase % alignment.units;
    while (first < free_.size() && !fits(first, count)) first += alignment.units;
    take(map_.find_lowest(count, alignment), first < free_.size() ? first : kNone, count,
         alignment);
  }

  void claim_highest(size_t count, const Alignment& alignment) {
    size_t first = free_.size() - 1;
    while (first != kNone &&
           ((first + alignment.phase) % alignment.units != 0 || !fits(first, count)))
      --first;
    take(map_.find_highest(count, alignment), first, count, alignment);
  }

  Metadata metadata_;
  FreeMap map_;
  std::string free_;  // '1' for a free unit
  size_t boundary_;
};

TEST(Sequences, FreeMapFindsWhatALinearSearchFinds) { check_sequences<FreeMapModel>(); }

TEST(FreeMap, ThreeLevelsOfHintsLeadToBothEnds) {
  constexpr size_t kUnits = size_t{64} * 64 * 64 * 3;
  Metadata metadata;
  FreeMap map;
  map.lay_out(metadata.layout, kUnits);
  const size_t firsts[] = {100, kUnits / 3 - 5, kUnits - 1000};
  for (const bool upwards : {true, false}) {
    for (const size_t first : firsts) map.release(first, 10);
    for (size_t step = 0; step < 3; ++step) {
      const size_t first = firsts[upwards ? step : 2 - step];
      EXPECT_EQ(upwards ? map.find_lowest(10) : map.find_highest(10), first);
      EXPECT_TRUE(map.claim(first, 10));
    }
    EXPECT_EQ(map.find_lowest(1), kNone);
  }
}

class PoolModel {
 public:
  explicit PoolModel(Step step) : places_(step.below(Pool::kMaxPlaces + 1)) {
    pool_.lay_out(metadata_.layout, places_, 1 + step.below(Pool::kMaxBatch));
  }

  void apply(Step step) {
    const bool putting = step.below(2) == 0;
    const bool copies = step.below(8) != 0;
    for (size_t times = step.up_to_bits(5); times != 0; --times)
      putting ? put(copies) : get(copies);
    REQUIRE(pool_.cached_blocks() == batches_.size() * pool_.batch());
  }

  void finish() {
    while (!batches_.empty()) get(true);
  }

 private:
  void put(bool copies) {
    void* const name = reinterpret_cast<void*>(++names_);
    const bool done = pool_.put([&](void** batch) {
      std::fill_n(batch, pool_.batch(), name);
      return copies;
    });
    REQUIRE(done == (copies && batches_.size() < places_));
    if (done) batches_.insert(name);
  }

  void get(bool copies) {
    void* name = nullptr;
    const bool done = pool_.get([&](void** batch) {
      name = batch[0];
      REQUIRE(batches_.contains(name) && batch[pool_.batch() - 1] == name);
      return copies;
    });
    REQUIRE(done == (copies && !batches_.empty()));
    if (done) batches_.erase(name);
  }

  Pool pool_{};
  Metadata metadata_;
  size_t places_;
  uintptr_t names_ = 0;
  std::set<void*> batches_;
};

TEST(Sequences, APoolIsABoundedBagOfBatches) { check_sequences<PoolModel>(); }

// The reference is a map of the live blocks.
class HeapModel {
 public:
  explicit HeapModel(Step step)
      : blueprint_(some_blueprint(step)),
        rig_(kFrontKinds[step.below(kFrontKinds.size())], blueprint_) {}

  void apply(Step step) {
    const size_t choice = step.below(16);
    const size_t size = step.up_to_bits(22);
    const size_t count = std::min(step.up_to_bits(9), 1 + 2 * MiB / (size + 1));
    if (choice < 4) {
      for (size_t done = 0; done < count && add(rig_.allocate(size), size);) ++done;
    } else if (choice < 6) {
      allocate({.size = size,
                .alignment = size_t{1} << step.below(23),
                .zeroed = step.below(2) == 0,
                .headroom = step.below(2) * size / 4,
                .node = step.below(4) == 0 ? rig_->nodes().back() : nullptr});
    } else if (choice == 6) {
      std::vector<void*> blocks(count);
      blocks.resize(rig_->allocate_batch(size, blocks.data(), count));
      for (void* block : blocks) add(block, size);
    } else if (choice < 10) {
      rig_.release_all(remove(step.below(1000), count, 1 + step.below(3)));
    } else if (choice == 10) {
      const auto blocks = remove(step.below(1000), count, 1);
      REQUIRE(rig_->release_batch(blocks.data(), blocks.size()) == blocks.size());
    } else if (choice < 13) {
      for (void* block : remove(step.below(1000), 1, 1)) add(block, resize(block, size));
    } else if (choice < 15) {
      cpu_.move_to(step.below(blueprint_.cpus.size()));
    } else if (step.below(4) == 0) {
      rig_->trim();
    } else if (step.below(2) == 0) {
      validate();
    }
    REQUIRE(rig_.totals().live_bytes == live_bytes_);
  }

  void finish() {
    validate();
    rig_.release_all(remove(0, live_.size(), 1));
    rig_->trim();
    REQUIRE(rig_.totals().grown_bytes == grown_super_slabs_with_fronts() * kHugePage);
    REQUIRE(blueprint_.reserve_bytes != 0 || rig_.is_whole());
    validate();
  }

 private:
  static Blueprint some_blueprint(Step& step) {
    Blueprint blueprint;
    blueprint.nodes.resize(1 + step.below(3));
    for (size_t& bytes : blueprint.nodes) bytes = kHugePage << step.below(5);
    blueprint.cpus.resize(1 + step.below(6));
    for (Shape::Cpu& cpu : blueprint.cpus) {
      cpu = {static_cast<uint8_t>(step.below(blueprint.nodes.size())), step.below(8) == 0};
    }
    blueprint.reserve_bytes = step.below(2) * GiB;
    blueprint.boundary_bytes = step.below(4) == 0 ? 4 * MiB : 0;
    return blueprint;
  }

  size_t grown_super_slabs_with_fronts() {
    std::set<uintptr_t> found;
    for (const Node* node : rig_->nodes()) {
      for (size_t seat = 0; seat < node->seats.count(); ++seat) {
        const Front* const front = node->seats.front(seat);
        if (front != nullptr && node->growth.zone.contains(front))
          found.insert(reinterpret_cast<uintptr_t>(front) / kHugePage);
      }
    }
    return found.size();
  }

  static char mark_of(const char* block) { return 1 + reinterpret_cast<uintptr_t>(block) % 127; }

  void validate() {
    if (const std::string fault = rig_->validate(); !fault.empty()) throw Error(fault);
  }

  void allocate(const Request& request) {
    auto* const block = static_cast<char*>(rig_.allocate(request));
    if (block != nullptr) {
      REQUIRE(reinterpret_cast<uintptr_t>(block) % request.alignment == 0);
      REQUIRE(request.node == nullptr || request.node->contains(block));
      REQUIRE(!request.zeroed || request.size == 0 || is_zero(block, request.size));
    }
    add(block, request.size);
  }

  // Returns the size that the block now has.
  size_t resize(void* block, size_t size) {
    const size_t before = rig_->usable_size(block);
    if (rig_->resize(block, size)) return size;
    REQUIRE(rig_->usable_size(block) == before);
    return before;
  }

  bool add(void* pointer, size_t size) {
    REQUIRE(pointer != nullptr || blueprint_.reserve_bytes == 0);
    if (pointer == nullptr) return false;
    auto* const block = static_cast<char*>(pointer);
    const size_t usable = rig_->usable_size(block);
    REQUIRE(usable >= size && usable != 0 && rig_->node_of(block)->contains(block + usable - 1));
    const auto [entry, is_new] = live_.emplace(block, usable);
    REQUIRE(is_new);
    REQUIRE(entry == live_.begin() || std::prev(entry)->first + std::prev(entry)->second <= block);
    REQUIRE(std::next(entry) == live_.end() || block + usable <= std::next(entry)->first);
    block[0] = block[usable - 1] = mark_of(block);
    live_bytes_ += usable;
    return true;
  }

  // Forgets every `stride`th block, starting that many thousandths into the map.
  std::vector<void*> remove(size_t start, size_t count, size_t stride) {
    std::vector<void*> blocks;
    auto entry = std::next(live_.begin(), live_.size() * start / 1000);
    for (size_t index = 0; entry != live_.end() && blocks.size() < count; ++index) {
      const auto [block, usable] = *entry++;
      if (index % stride != 0) continue;
      REQUIRE(block[0] == mark_of(block) && block[usable - 1] == mark_of(block));
      REQUIRE(rig_->usable_size(block) == usable);
      blocks.push_back(block);
      live_.erase(block);
      live_bytes_ -= usable;
    }
    return blocks;
  }

  PretendCpu cpu_;
  Blueprint blueprint_;
  Rig rig_;
  std::map<char*, size_t> live_;
  size_t live_bytes_ = 0;
};

TEST(Sequences, AHeapOfAnyShapeHandsOutDisjointBlocksAndCountsThem) {
  check_sequences<HeapModel>();
}

}  // namespace
}  // namespace hugeslab::heap
