// Small blocks, on their way between a zone's runs and the caches. A run is in one of three states:
//
//   all out ──► held ◄──► listed        It is held by the thread that has set its flag, or that
//      ▲──────── │ ──► retired          has erased it from the list. While the flag is set, the run
//                                       *collects*: whoever frees a block just marks it.
//
// Only the holder clears marks or retires the run, and it retires it only if every block is marked.
// So a block that is out keeps its run as it is, and its owner may believe the run's record.
//
// Tolerated races. A mark may land just after the holder's last look; it is found when any block
// that the holder took comes back. A count may be lost, so that an unused run stays listed; it
// still serves its class, and recount_all() retires it.
#include "heap/zone.hpp"

namespace hugeslab::heap {
namespace {

// Bounds a refill's work when free blocks are scattered one to a run.
constexpr unsigned kMaxRunsPerRefill = 4;

// Opening and retiring a run costs as much as a dozen blocks, but one block that lives on keeps all
// of it. So the runs that a refill opens side by side are joined, up to this many blocks. At the
// bottom of growth they are not: there a page fault costs more, and idle pages can go back.
constexpr size_t kLongRunBlocks = 24;

constexpr auto kMostPieces = [] {
  std::array<uint8_t, kLastClass + 1> most = {};
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    most[tag] = std::max<size_t>(
        std::min(kLongRunBlocks / kClasses[tag].blocks, kMaxRunTiles / kClasses[tag].tiles), 1);
  }
  return most;
}();

void list_row(char* first, size_t size, size_t count, void** end) {
  char* block = first + count * size;
  for (void*& slot : std::span(end - count, count)) slot = block -= size;
}

[[noreturn, gnu::cold]] void refuse(const void* block, unsigned tag, const char* fault) {
  os::die("free(%p): %s of a block of %u bytes", block, fault, kClasses[tag].size);
}

}  // namespace

template <class Visit>
void Zone::for_each_tagged_tile(size_t run, unsigned tag, Visit visit) const {
  const size_t size = kClasses[tag].size;
  const size_t first = run * kTileSize + records_[run].colour();
  const size_t end = round_up(first + (records_[run].blocks - 1) * size + 1, kTileSize);
  for (size_t at = first; at < end; at += std::max(size, kTileSize)) visit(at / kTileSize);
}

// The highest run first. The lower ones are then left alone, and can empty.
size_t Zone::take_from_listed_runs(unsigned tag, Row row) {
  size_t got = 0;
  for (unsigned runs = 0; got <= row.wanted / 2 && runs < kMaxRunsPerRefill;) {
    const size_t run = listed_.highest(tag);
    if (run == kNone) break;
    if (!listed_.erase(tag, run)) continue;
    got += take_from(run, tag, {row.end - got, row.wanted - got, row.cpu});
    ++runs;
  }
  return got;
}

// By the holder, which lets go.
size_t Zone::take_from(size_t run, unsigned tag, Row row) {
  Record& record = records_[run];
  HUGESLAB_ASSERT(record.held.load() && tags_[run].get() == tag && row.wanted != 0);
  const Marks marks = marks_of(run);
  const size_t size = kClasses[tag].size;
  const int16_t out_before = record.out;
  size_t got = 0;
  size_t left = 0;
  for (size_t group = 0; group < marks.groups(); ++group) {
    char* const first = first_block_of(run) + group * 64 * size;
    const uint64_t set = marks.read(group);
    uint64_t rest = set;
    if (const size_t count = std::bit_width(set);
        (set & (set + 1)) == 0 && count <= row.wanted - got) {
      list_row(first, size, count, row.end - got);
      got += count;
      rest = 0;
    }
    for (; rest != 0 && got < row.wanted; rest &= rest - 1) {
      *(row.end - ++got) = first + std::countr_zero(rest) * size;
    }
    marks.clear(group, set ^ rest);
    if (rest != 0) left += std::popcount(rest);
  }
  HUGESLAB_ASSERT(got != 0 && got + left <= record.blocks);
  record.cpu = row.cpu;
  if (record.out != out_before && marks.count() != 0) {
    let_go(run, tag);  // a holder that was preempted may have missed any number of marks
    return got;
  }
  record.out = static_cast<int16_t>(record.blocks - left);
  if (left != 0) {
    listed_.insert(tag, run);
  } else {
    record.held.store(false, std::memory_order_release);  // the next holder finds the marks cleared
  }
  return got;
}

size_t Zone::take_from_new_runs(unsigned tag, Row row, Space::End end) {
  const SizeClass& shape = kClasses[tag];
  const Alignment alignment = tiles_aligned_to(shape.alignment());
  const size_t most = space.is_tight() ? 1 : std::max(uint32_t(row.wanted) / shape.blocks, 1U);
  size_t tiles = shape.tiles;
  size_t blocks = shape.blocks;
  Space::Claim claim = space.claim_small(end, tiles, alignment, most);
  if (claim.pieces == 0) {  // then whatever holds one block will do
    tiles = ceil_div(shape.size, kTileSize);
    blocks = tiles * kTileSize / shape.size;
    if (tiles == shape.tiles || (claim = space.claim_small(end, tiles, alignment)).pieces == 0)
      return 0;
  }

  usage_->count_run(tag, static_cast<ptrdiff_t>(claim.pieces * tiles));
  homes_[claim.first / kTilesPerSuperSlab] = row.cpu + 1;
  size_t got = 0;
  for (size_t done = 0, pieces = 0; done < claim.pieces; done += pieces) {
    pieces = std::min<size_t>(claim.pieces - done, end == Space::End::kTop ? kMostPieces[tag] : 1);
    const size_t taken = std::min(pieces * blocks, row.wanted - got);
    open(claim.first + done * tiles, pieces * tiles, pieces * blocks, tag,
         {row.end - got, taken, row.cpu});
    got += taken;
  }
  return got;
}

void Zone::open(size_t run, size_t tiles, size_t blocks, unsigned tag, Row row) {
  const SizeClass& shape = kClasses[tag];
  HUGESLAB_ASSERT(tags_[run].kind == kNoTag && row.wanted != 0 && blocks <= kMaxBlocksPerRun);
  const size_t borrowed = blocks > 64 ? spare_lines_.claim_lowest(ceil_div(blocks, 64)) : kNone;
  ByteLine* const lines = blocks <= 64        ? lines_ + run
                          : borrowed != kNone ? lines_ + tile_count_ + borrowed
                                              : nullptr;
  // Steps of the golden ratio spread any number of runs evenly over the colours.
  const size_t colour =
      usage_->classes[tag].runs_opened.bump(40503) * shape.colours(tiles, blocks) >> 16;
  char* const first = start_of(run) + colour * kCacheLine;
  const auto origin = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(first));

  Record& record = records_[run];
  record.origin = origin;
  record.blocks = blocks;
  record.tiles = tiles;
  record.out = static_cast<int16_t>(row.wanted);
  record.cpu = row.cpu;
  record.held.store(row.wanted < blocks, std::memory_order_relaxed);
  for_each_tagged_tile(run, tag, [=, records = records_, tags = tags_](size_t tile) {
    records[tile].lines = lines;
    records[tile].origin = origin;
    records[tile].reciprocal = shape.reciprocal;
    records[tile].back = (tile - run) * sizeof(Record);
    tags[tile].kind = tag;
  });
  HUGESLAB_ASSERT(marks_of(run).count() == 0);
  list_row(first, shape.size, row.wanted, row.end);
  if (row.wanted == blocks) return;
  marks_of(run).set_from(row.wanted);
  listed_.insert(tag, run);
}

void Zone::set_mark(void* block, unsigned tag) {
  const size_t run = run_of(block);
  const size_t index = records_[run].place_of(block) >> 32;
  if (index >= records_[run].blocks || block != first_block_of(run) + index * kClasses[tag].size)
    refuse(block, tag, "not the start");
  if (!marks_of(run).set(index)) refuse(block, tag, "double free");
}

bool Zone::give(void* block, unsigned tag, unsigned cpu) {
  HUGESLAB_ASSERT(is_small(tag) && tag_of(block) == tag);
  // An atomic makes later loads wait, so their misses must start before the first.
  __builtin_prefetch(lines_ + tile_of(block), 1);
  listed_.prefetch(tag, tile_of(block));
  const size_t run = run_of(block);
  Record& record = records_[run];
  __builtin_prefetch(record.lines, 1);
  if (record.blocks == 1) {
    if (block != first_block_of(run)) refuse(block, tag, "not the start");
    retire(run, tag);
    return true;
  }
  // Before the mark, while the block keeps the run.
  if (!record.held.load(std::memory_order_relaxed) &&
      !record.held.exchange(true, std::memory_order_acquire)) {
    record.cpu = cpu;
    set_mark(block, tag);
    let_go(run, tag);
    return true;
  }
  // After the mark the run may retire, and all that is read here be another's; but it is only a
  // hint. Cores that meet in a run lose counts, so from the second on each looks at the marks too.
  // The atomic comes between its own mark and that look.
  const Marks marks = marks_of(run);
  set_mark(block, tag);
  const bool alone = record.cpu == cpu;
  if (!alone) record.cpu = Record::kSeveralCpus;
  if (alone ? record.out.bump(-1) > 0 : record.out.add(-1) > 0 && !marks.are_all_set())
    return false;
  recount(run, tag);
  return true;
}

// The caller holds nothing, so it believes nothing until it has won the run from that class's list.
void Zone::recount(size_t run, unsigned tag) {
  __builtin_prefetch(&space.map().words()[run / 64], 1);
  if (listed_.erase(tag, run)) let_go(run, tag);
}

void Zone::recount_all() {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    for (size_t run = kNone; (run = listed_.highest(tag, run)) != kNone;) recount(run, tag);
  }
}

// By the holder.
void Zone::let_go(size_t run, unsigned tag) {
  Record& record = records_[run];
  HUGESLAB_ASSERT(record.held.load() && tags_[run].get() == tag && record.back == 0);
  const Marks marks = marks_of(run);
  const size_t marked = marks.count();
  if (marked == record.blocks) {
    marks.clear_all();
    return retire(run, tag);
  }
  HUGESLAB_ASSERT(marked != 0);  // so whoever takes from a listed run gets a block, which keeps it
  record.out = static_cast<int16_t>(record.blocks - marked);
  listed_.insert(tag, run);
}

void Zone::retire(size_t run, unsigned tag) {
  const Record& record = records_[run];
  HUGESLAB_ASSERT(marks_of(run).count() == 0 && !listed_.leads_to(tag, run));
  HUGESLAB_ASSERT(usage_->classes[tag].tiles >= record.tiles);
  for_each_tagged_tile(run, tag, [tags = tags_](size_t tile) { tags[tile].kind = kNoTag; });
  if (record.blocks > 64 && record.lines != nullptr) {
    spare_lines_.release(record.lines - lines_ - tile_count_, ceil_div(record.blocks, 64));
  }
  usage_->count_run(tag, -record.tiles);
  space.release(run, record.tiles, Space::kSmall);
}

}  // namespace hugeslab::heap
