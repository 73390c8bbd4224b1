// Small blocks, on their way back to their runs.
#include <utility>

#include "heap/block_bits.hpp"
#include "heap/zone.hpp"

namespace hugeslab::heap {
namespace {

// What these cost on top of a return, in returns.
constexpr size_t kSettleEffort = 2;
constexpr size_t kReleaseEffort = 8;

[[noreturn, gnu::cold]] void refuse(const void* block, unsigned tag, const char* fault) {
  os::die("free(%p): %s of a block of %u bytes", block, fault, kClasses[tag].size);
}

// Among blocks of which one starts no block or is there twice.
[[noreturn, gnu::cold]] void refuse_one(std::span<void* const> blocks, unsigned tag,
                                        const char* start) {
  for (void* block : blocks) {
    if (kClasses[tag].misfit(static_cast<char*>(block) - start) != 0)
      refuse(block, tag, "not the start");
    if (std::ranges::count(blocks, block) > 1) refuse(block, tag, "double free");
  }
  __builtin_unreachable();
}

}  // namespace

void Zone::prefetch_runs(unsigned tag, std::span<void* const> blocks) const {
  const bool one_word = kClasses[tag].blocks <= 64;
  for (void* block : blocks) {
    if (!contains(block)) return;
    const size_t run = run_of(block);
    __builtin_prefetch(&runs_[run], 1);
    if (!one_word) __builtin_prefetch(&runs_.word(run, 1), 1);
  }
}

void Zone::prefetch_hints(unsigned tag, std::span<void* const> blocks) const {
  for (void* block : blocks) {
    if (!contains(block)) return;
    partial_.prefetch(tag, tile_of(block));
    __builtin_prefetch(&space.holes().words()[tile_of(block) / 64], 1);
  }
}

Zone::Given Zone::give_blocks(unsigned tag, std::span<void* const> blocks, size_t effort) {
  HUGESLAB_ASSERT(!blocks.empty() && contains(blocks[0]) && effort != 0);
  // An atomic makes later loads wait, so their misses must start before the first.
  prefetch_runs(tag, blocks.first(std::min(blocks.size(), effort)));
  const Given given = kClasses[tag].blocks <= 64 ? give_leading<true>(tag, blocks, effort)
                                                 : give_leading<false>(tag, blocks, effort);
  HUGESLAB_ASSERT(usage_->classes[tag].blocks >= given.blocks);
  usage_->classes[tag].blocks.subtract(given.blocks);
  return given;
}

template <bool kOneWord>
Zone::Given Zone::give_leading(unsigned tag, std::span<void* const> blocks, size_t effort) {
  // Copies, which need not be read again after each atomic.
  const SizeClass shape = kClasses[tag];
  const Runs runs = runs_;
  const uint8_t* const offsets = offsets_;
  const auto base = reinterpret_cast<uintptr_t>(base_);
  const size_t bytes = tile_count_ * kTileSize;
  const auto place_of = [&](size_t at) {
    return at < blocks.size() ? reinterpret_cast<uintptr_t>(blocks[at]) - base : kNone;
  };

  Given given = {.taker = runs[run_of(blocks[0])].taker};
  Space::Tiles retired;  // not yet released, since the next may be their neighbour
  size_t at = 0;
  size_t returns = 0;
  for (size_t place = place_of(0); place < bytes && returns < effort; ++returns) {
    const size_t run = place / kTileSize - offsets[place / kTileSize];
    const size_t offset = place - run * kTileSize;
    const size_t index = shape.index_of(offset);
    const size_t run_blocks = runs[run].blocks;
    if (runs[run].tag != tag) refuse(blocks[at], tag, "double free");  // its run has retired
    if (shape.misfit(offset) != 0 || index >= run_blocks) refuse(blocks[at], tag, "not the start");

    const size_t word = kOneWord ? 0 : index / 64;
    const size_t word_blocks = kOneWord ? run_blocks : std::min<size_t>(run_blocks - word * 64, 64);
    const size_t start = run * kTileSize + word * 64 * shape.size;
    Gathered row = {uint64_t{1} << index % 64, 1};
    if (place_of(at + 1) - start < word_blocks * shape.size) [[unlikely]] {
      row = gather(blocks.subspan(at), base_ + start, shape, word_blocks);
      if (row.bits == 0) refuse_one(blocks.subspan(at, row.count), tag, base_ + start);
    }
    place = place_of(at += row.count);

    Runs::Word& bits = kOneWord ? runs[run].first_word : runs.word(run, word);
    const Outcome outcome =
        give({&bits, row.bits, ~uint64_t{0} >> -word_blocks % 64, run, run_blocks}, tag);
    if (outcome == Outcome::kPlain) [[likely]]
      continue;
    given.settled = true;
    effort = less(effort, kSettleEffort);
    if (outcome == Outcome::kUnused && !retire_beside(run, retired))
      effort = less(effort, kReleaseEffort);
  }
  if (retired.count != 0) space.release_tiles(retired);
  given.blocks = at;
  given.scattered = 2 * returns > at;
  return given;
}

Zone::Outcome Zone::give(const Return& each, unsigned tag) {
  if (each.bits == each.full && each.run_blocks <= 64 && each.word->load() == 0)
    return Outcome::kUnused;
  const uint64_t before = each.word->fetch_add(each.bits);  // since x86 has no fetch-or
  if ((before & each.bits) != 0) {
    os::die("free: double free of a block of %u bytes, in the run at %p", kClasses[tag].size,
            start_of(each.run));
  }
  if (before != 0 && before + each.bits != each.full) [[likely]]
    return Outcome::kPlain;
  return settle(each.run, tag, each.run_blocks, before == 0) ? Outcome::kUnused : Outcome::kSettled;
}

// After a word has left zero or become full. True if the run is unused, and the caller's to retire.
// The caller holds nothing any more, so what it knows of the run may be out of date.
bool Zone::settle(size_t run, unsigned tag, size_t blocks, bool left_zero) {
  for (; runs_.is_unused(run, blocks); left_zero = true) {
    const size_t seen_blocks = blocks;
    const size_t won = runs_.seize(run, seen_blocks);
    if (won == 0) break;
    tag = runs_[run].tag;
    blocks = runs_[run].blocks;
    if (blocks == seen_blocks && won * 64 >= blocks) return true;
    // A taker was quicker. It may have given back already, and seen our words empty: look again.
    for (size_t word = 0; word < won; ++word)
      runs_.word(run, word).fetch_add(Runs::full(seen_blocks, word));
  }
  if (left_zero) advertise(run, tag);
  return false;
}

// For bits that a taker has won from a run of another class than it wanted.
void Zone::give_stray(size_t run, size_t word, uint64_t bits) {
  const size_t blocks = runs_[run].blocks;
  const Return stray = {&runs_.word(run, word), bits, Runs::full(blocks, word), run, blocks};
  if (give(stray, runs_[run].tag) == Outcome::kUnused) space.release_tiles(retire(run));
}

// Adds the run's tiles to `retired`. False if it had to release others, not next to them.
bool Zone::retire_beside(size_t run, Space::Tiles& retired) {
  const Space::Tiles tiles = retire(run);
  if (tiles.first == retired.first + retired.count || tiles.first + tiles.count == retired.first) {
    retired = {std::min(tiles.first, retired.first), retired.count + tiles.count};
    return true;
  }
  const Space::Tiles earlier = std::exchange(retired, tiles);
  if (earlier.count != 0) space.release_tiles(earlier);
  return earlier.count == 0;
}

// The caller releases the tiles.
Space::Tiles Zone::retire(size_t run) {
  Runs::Record& record = runs_[run];
  const unsigned tag = record.tag;
  const size_t tiles = record.tiles;
  HUGESLAB_ASSERT(tag_at(run) == tag && offsets_[run] == 0 && !runs_.has_free(run));
  // Before the release, or this could erase the hint of the next run to be opened here.
  if (partial_.contains(tag, run)) partial_.erase(tag, run);
  usage_->classes[tag].tiles.subtract(tiles);
  record.tag = kNoTag;
  std::fill_n(&tags_[run], tiles, kNoTag);
  return {run, tiles};
}

}  // namespace hugeslab::heap
