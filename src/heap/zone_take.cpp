// Small blocks, on their way from a zone's runs to the caches. zone_give.cpp has the way back.
//
// A run with free blocks is in the hints or is some core's current run. A giver advertises it when
// a word leaves zero; a taker erases the hint first and looks at the words second. So a hint is
// never erased after the last look.
#include <numeric>
#include <utility>

#include "heap/block_bits.hpp"
#include "heap/zone.hpp"

namespace hugeslab::heap {
namespace {

// Bounds a refill's work when free blocks are scattered one to a run.
constexpr unsigned kMaxRunsPerRefill = 4;

constexpr size_t kLongestRun = MiB / kTileSize;

constexpr auto kOffsets = [] {
  std::array<uint8_t, kLongestRun> offsets = {};
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}();
static_assert(std::ranges::all_of(kClasses,
                                  [](auto each) { return each.tiles.in_slabs <= kLongestRun; }));

// Where the usual runs don't fit, whatever holds one block will do.
RunLengths shortest_runs(const SizeClass& shape) {
  const size_t tiles = ceil_div(shape.size, kTileSize);
  return {
      static_cast<uint8_t>(tiles < kTilesPerSlab ? tiles : 0),
      static_cast<uint8_t>(std::min<size_t>(round_up(tiles, kTilesPerSlab), shape.tiles.in_slabs))};
}

}  // namespace

size_t Zone::take_blocks(unsigned tag, void** end, size_t wanted, Cursors* cursors) {
  const size_t got = take_from_open_runs(tag, end, wanted, cursors);
  return got != 0 ? got : take_from_new_runs(tag, end, wanted, cursors);
}

// The highest run first. The lower ones are then left alone, and can empty.
size_t Zone::take_from_open_runs(unsigned tag, void** end, size_t wanted, Cursors* cursors) {
  size_t got = 0;
  if (const size_t current = cursors != nullptr ? cursors->run[tag].load() : 0U; current != 0) {
    const size_t run = current - 1;
    const Taken taken = take_from(run, tag, end, wanted, cursors);
    got = taken.blocks;
    if (taken.has_more) return got;
    // A giver may have advertised it meanwhile. Stale hints must not pile up for one later call.
    if (partial_.contains(tag, run) && partial_.erase(tag, run)) advertise(run, tag);
  }
  for (unsigned runs = 0; got == 0 || (got <= wanted / 2 && runs < kMaxRunsPerRefill); ++runs) {
    const size_t run = partial_.highest(tag);
    if (run == kNone) break;
    if (!partial_.erase(tag, run)) continue;
    const Taken taken = take_from(run, tag, end - got, wanted - got, cursors);
    got += taken.blocks;
    if (taken.has_more) keep_remainder(run, tag, cursors);
  }
  return got;
}

// `run` is only a hint. With `has_more`, at least one block was taken.
Zone::Taken Zone::take_from(size_t run, unsigned tag, void** end, size_t wanted, Cursors* cursors) {
  Runs::Record& record = runs_[run];
  const size_t size = kClasses[tag].size;
  Taken taken;
  for (size_t word = 0; record.tag.ordered() == tag && word * 64 < record.blocks.ordered();
       ++word) {
    // A second word is not worth breaking into once half of the blocks are there.
    if (taken.blocks > wanted / 2) break;
    const uint64_t bits = runs_.take(run, word, wanted - taken.blocks);
    if (bits == 0) continue;
    if (record.tag != tag) {  // it has been opened again
      give_stray(run, word, bits);
      break;
    }
    taken.blocks += list_blocks(start_of(run) + word * 64 * size, size, bits, end - taken.blocks);
  }
  if (taken.blocks == 0) return {};
  if (cursors != nullptr && record.taker != cursors->cpu) record.taker = cursors->cpu;
  Usage::Class& usage = usage_->classes[tag];
  usage.peak_blocks.raise(usage.blocks.add(taken.blocks));
  taken.has_more = runs_.has_free(run);
  return taken;
}

// Opening and retiring a run costs as much as dozens of blocks, which speaks for long runs. But one
// block that lives on keeps its whole run. So a class's runs get longer with the class, as long as
// the zone is half empty and the node's runs strand little.
RunLengths Zone::choose_lengths(unsigned tag, Cursors* cursors) const {
  const SizeClass& shape = kClasses[tag];
  if (cursors == nullptr) return shape.tiles;
  cursors->survey.advance(*usage_);
  if (cursors->survey.strands_much() || space.used_slabs() > slab_count() / 2) return shape.tiles;

  const size_t most =
      std::min({usage_->classes[tag].tiles / 2, 64 * shape.size / kTileSize, kLongestRun});
  RunLengths lengths = shape.tiles;
  while (2U * lengths.in_slabs <= most) lengths.in_slabs *= 2;
  return lengths;
}

size_t Zone::take_from_new_runs(unsigned tag, void** end, size_t wanted, Cursors* cursors) {
  const SizeClass& shape = kClasses[tag];
  const size_t alignment = std::min(ceil_div(shape.size & -shape.size, kTileSize), kTilesPerSlab);
  Space::Claim claim;
  RunLengths tried = {};
  const auto claims = [&](RunLengths lengths) {
    if (std::exchange(tried, lengths) == lengths) return false;
    claim = space.claim_runs(lengths, wanted * shape.size / kTileSize, alignment, cursors);
    return claim.runs != 0;
  };
  if (!claims(choose_lengths(tag, cursors)) && !claims(shape.tiles) &&
      !claims(shortest_runs(shape)))
    return 0;

  const size_t blocks = shape.index_of(claim.run_tiles * kTileSize);
  const size_t mine = std::min(blocks, wanted);  // of each run; fewer than all only if there is one
  HUGESLAB_ASSERT(mine != 0 && mine * claim.runs <= wanted && blocks <= kMaxBlocksPerRun);
  Usage::Class& usage = usage_->classes[tag];
  usage.tiles.add(claim.runs * claim.run_tiles);
  usage.peak_blocks.raise(usage.blocks.add(claim.runs * mine));

  const std::span tags(&tags_[claim.first], claim.runs * claim.run_tiles);
  HUGESLAB_ASSERT(std::ranges::count(tags, kNoTag) == std::ssize(tags));
  std::ranges::fill(tags, static_cast<Tag>(tag));
  for (size_t index = 0; index < claim.runs; ++index) {
    const size_t run = claim.first + index * claim.run_tiles;
    std::copy_n(kOffsets.begin(), claim.run_tiles, &offsets_[run]);
    Runs::Record& record = runs_[run];
    record.blocks = blocks;
    record.taker = cursors != nullptr ? cursors->cpu : 0;
    record.tag = tag;
    record.tiles = claim.run_tiles;
    list_row(start_of(run), shape.size, mine, end - index * mine);
  }
  if (mine < blocks) {
    runs_.open(claim.first, blocks, mine);  // publishes all of the above
    keep_remainder(claim.first, tag, cursors);
  }
  return claim.runs * mine;
}

void Zone::keep_remainder(size_t run, unsigned tag, Cursors* cursors) {
  if (cursors == nullptr || !cursors->has_own) return advertise(run, tag);
  if (const size_t displaced = cursors->run[tag].exchange(run + 1); displaced != 0) {
    advertise(displaced - 1, tag);
  }
}

void Zone::share_current_runs(Cursors& cursors) {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    if (cursors.run[tag] == 0) continue;
    if (const size_t run = cursors.run[tag].exchange(0); run != 0) advertise(run - 1, tag);
  }
}

void Zone::advertise(size_t run, unsigned tag) {
  if (runs_.has_free(run) && runs_[run].tag == tag) partial_.insert(tag, run);
}

}  // namespace hugeslab::heap
