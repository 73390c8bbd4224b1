#include "api/epoch.hpp"

#include "api/created.hpp"
#include "api/summary.hpp"

namespace hugeslab::api::epoch {
namespace {

constexpr uint64_t kFirst = 1;

// Tolerated race: two threads that advance at once may each leave some of the figures.
struct Snapshot {
  std::atomic<uint64_t> epoch = kFirst;
  heap::Relaxed<size_t> figures[kFigureCount];
  heap::Relaxed<size_t> block_bytes[heap::kLastClass + 1];
  heap::Relaxed<size_t> run_bytes[heap::kLastClass + 1];
};
constinit Snapshot snapshot;

struct Created {
  heap::Relaxed<size_t> small;
  heap::Relaxed<size_t> large;
};
Created created_arenas[owners::kMaxArenas];

// Servers advance the epoch from their event loop, which must take no page fault.
[[gnu::constructor]] void touch_snapshot() {
  static_assert(sizeof snapshot <= 4 * KiB);
  snapshot.epoch += 0;
  snapshot.run_bytes[heap::kLastClass].add(0);
}

void take_figures() {
  const report::Totals sum = summarize();
  snapshot.figures[kLive] = sum.live_bytes;
  snapshot.figures[kSmall] = sum.live_bytes - sum.large_bytes;
  snapshot.figures[kLarge] = sum.large_bytes;
  snapshot.figures[kCached] = sum.cached_bytes;
  snapshot.figures[kActive] = sum.active_bytes;
  snapshot.figures[kIdle] = sum.idle_bytes();
  snapshot.figures[kMetadata] = sum.metadata_bytes;
  snapshot.figures[kMapped] = sum.mapped_bytes();
  for (unsigned arena = 1; arena < created::count(); ++arena) {
    const owners::Bytes bytes = owners::bytes_of(arena);
    created_arenas[arena].small = bytes.small;
    created_arenas[arena].large = bytes.large;
  }
}

size_t share_of(const Created& arena, Figure figure) {
  if (figure == kSmall) return arena.small;
  if (figure == kLarge) return arena.large;
  const size_t live = arena.small + arena.large;
  if (figure == kLive) return live;
  return figure == kActive || figure == kMapped ? round_up(live, heap::kTileSize) : 0;
}

void take_bin(unsigned tag) {
  size_t block_bytes = 0;
  size_t run_bytes = 0;
  for (const process::Arena* arena : process::arenas()) {
    const report::ClassTotals each = report::totals(arena->heap, tag);
    block_bytes += each.block_bytes();
    run_bytes += each.run_bytes();
  }
  snapshot.block_bytes[tag] = block_bytes;
  snapshot.run_bytes[tag] = run_bytes;
}

}  // namespace

uint64_t current() { return snapshot.epoch; }

uint64_t advance() {
  take_figures();
  for (unsigned tag = 1; tag <= heap::kLastClass; ++tag) take_bin(tag);
  return ++snapshot.epoch;
}

size_t bytes(Figure figure) {
  if (current() == kFirst) take_figures();
  return snapshot.figures[figure];
}

size_t bytes(Figure figure, unsigned arena) {
  size_t rest = bytes(figure);
  if (arena != 0) return share_of(created_arenas[arena], figure);
  for (unsigned other = 1; other < created::count(); ++other) {
    rest = less(rest, share_of(created_arenas[other], figure));
  }
  return rest;
}

Bin bin(unsigned tag) {
  if (current() == kFirst) take_bin(tag);
  const Slab slab = slab_of(tag);
  const size_t blocks = snapshot.block_bytes[tag] / heap::kClasses[tag].size;
  return {blocks,
          std::clamp(snapshot.run_bytes[tag] / slab.bytes, ceil_div(blocks, slab.blocks), blocks)};
}

}  // namespace hugeslab::api::epoch
