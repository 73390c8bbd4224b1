// The table of figures. A row is all that a new one needs, beside the code that counts it: its name
// is a field here, a key in JSON, a metric, a word in `hugeslab status`, and fills any field of
// that name in the C API's structs. Names are public, so add rows and never rename one.
#pragma once

#include <cstdint>
#include <string_view>

// clang-format off

// Of a node, and summed for its arena. Blocks count with their usable size.
#define HUGESLAB_NODE_FIGURES(ROW) \
  ROW(arena_bytes,            kLevel,    "Size of the arena, without growth.") \
  ROW(grown_bytes,            kLevel,    "Memory mapped beyond the arena.") \
  ROW(metadata_bytes,         kLevel,    "The allocator's own share of the arena.") \
  ROW(live_bytes,             kLevel,    "Blocks that the program holds.") \
  ROW(cached_bytes,           kLevel,    "Free blocks in fronts and pools.") \
  ROW(free_bytes,             kLevel,    "Memory that is neither live, cached nor metadata.") \
  ROW(peak_bytes,             kLevel,    "The most room ever needed: metadata and slabs in use.") \
  ROW(room_bytes,             kLevel,    "Wholly free slabs of the arena, which can serve any size.") \
  ROW(largest_free_run_bytes, kLargest,  "The largest block that the free slabs can hold.") \
  ROW(large_bytes,            kLevel,    "Live blocks above the last size class.") \
  ROW(large_blocks,           kLevel,    "The number of live blocks above the last size class.") \
  ROW(remote_spills,          kAlarm,    "Blocks given to threads of other nodes.") \
  ROW(active_bytes,           kUnlisted, "Runs and large blocks.") \
  ROW(grown_reach_bytes,      kUnlisted, "The most that growth has spanned, holes included.") \
  ROW(refills,                kUnlisted, "Batches that fronts have taken.") \
  ROW(flushes,                kUnlisted, "Frees that the fronts did not take.")

// Of an arena, and counted by its heap.
#define HUGESLAB_HEAP_FIGURES(ROW) \
  ROW(growths,                kAlarm,    "Times that the arena was full and grew.") \
  ROW(first_growth_time,      kTime,     "When it first grew.") \
  ROW(last_growth_time,       kTime,     "When it last grew.") \
  ROW(failed_allocations,     kAlarm,    "Requests that found no memory.") \
  ROW(first_failure_time,     kTime,     "When a request first failed.") \
  ROW(last_failure_time,      kTime,     "When a request last failed.") \
  ROW(drains,                 kCount,    "Times that a full arena emptied other cores' fronts.")

// Of an arena, and kept in the member of process::Arena that has the same name.
#define HUGESLAB_PROCESS_FIGURES(ROW) \
  ROW(fork_copies,            kCount,    "Forks that copied the arena.") \
  ROW(refused_forks,          kAlarm,    "Forks that could not be made safe, and failed.") \
  ROW(longest_fork_pause_ns,  kDuration, "The longest that a fork has held the threads still.")

// clang-format on

namespace hugeslab::report {

struct Figure {
  enum Kind {
    kLevel,
    kLargest,   // a level; an arena has the largest of its nodes'
    kCount,     // only rises
    kAlarm,     // a count that should stay zero
    kTime,      // Unix time, or zero for never. Its name ends in _time.
    kDuration,  // its name ends in _ns
    kUnlisted,  // in neither JSON nor the metrics
  };

  std::string_view name;
  Kind kind;
  std::string_view help;
};

#define HUGESLAB_FIELD(name, kind, help) uint64_t name = 0;
#define HUGESLAB_VISIT(name, kind, help) visit(Figure{#name, Figure::kind, help}, name);
#define HUGESLAB_FILL(name, kind, help) \
  if constexpr (requires { out.name; }) out.name = name;

// for_each() calls visit(figure, value), and fill() sets the fields that `out` has too.
#define HUGESLAB_FIGURES_OF(ROWS)                          \
  void for_each(auto visit) const { ROWS(HUGESLAB_VISIT) } \
  void fill(auto& out) const {ROWS(HUGESLAB_FILL)} ROWS(HUGESLAB_FIELD)

//   arena + grown = metadata + live + cached + free
//   large <= live <= active <= arena + grown - metadata
struct Totals {
  Totals& operator+=(const Totals& other);

  uint64_t mapped_bytes() const { return arena_bytes + grown_bytes; }
  uint64_t capacity_bytes() const { return live_bytes + cached_bytes + free_bytes; }
  uint64_t idle_bytes() const { return capacity_bytes() - active_bytes; }

  HUGESLAB_FIGURES_OF(HUGESLAB_NODE_FIGURES)
};

#define HUGESLAB_ARENA_FIGURES(ROW) HUGESLAB_HEAP_FIGURES(ROW) HUGESLAB_PROCESS_FIGURES(ROW)

// What has happened to an arena.
struct History {
  HUGESLAB_FIGURES_OF(HUGESLAB_ARENA_FIGURES)
};

}  // namespace hugeslab::report
