#include "process/publish.hpp"

#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <tuple>

#include "os/file.hpp"
#include "process/arenas.hpp"
#include "process/bootstrap.hpp"
#include "profile/sampler.hpp"
#include "report/describe.hpp"

namespace hugeslab::process {
namespace {

using report::cells;

report::Block block;
report::ArenaRecord arena_records[kMaxArenas];

template <size_t kSize>
void set(char (&field)[kSize], std::string_view text) {
  field[text.copy(field, kSize - 1)] = '\0';
}

template <class T>
T* allocate_for_good(size_t count) {
  return static_cast<T*>(bootstrap::allocate(count * sizeof(T), alignof(T)));
}

// An arena keeps its number of nodes for good, so their records stay where they are.
void describe_nodes(const Arena& arena, report::Records<report::NodeRecord>& where) {
  const auto nodes = arena.heap.nodes();
  auto* const records = where.address != 0 ? reinterpret_cast<report::NodeRecord*>(where.address)
                                           : allocate_for_good<report::NodeRecord>(nodes.size());
  if (records == nullptr) return;
  for (size_t index = 0; index < nodes.size(); ++index) {
    auto* terms = reinterpret_cast<report::Terms*>(records[index].terms.address);
    if (terms == nullptr && (terms = allocate_for_good<report::Terms>(1)) == nullptr) return;
    report::NodeRecord record = report::describe(arena.heap, *nodes[index], *terms);
    record.arena.boundary_bytes = arena.choice->fenced ? kRangeBytes : 0;
    records[index] = record;
  }
  where = report::Records<report::NodeRecord>::of({records, nodes.size()});
}

void describe(const Arena& arena, report::ArenaRecord& record) {
  static constexpr const char* kBackings[] = {"reserved", "hugetlb", "thp", "copy"};
  const config::Arena& settings = arena.choice->settings;
  report::ArenaIdentity& is = record.is;
  set(is.name, settings.name);
  set(is.backing, kBackings[static_cast<int>(arena.backing)]);
  set(is.chosen_backing, config::word(settings.backing));
  set(is.front, arena.heap.fronts().uses_rseq() ? "rseq" : "portable");
  set(is.when_full, config::word(settings.when_full));
  set(is.fallback, arena.fallback);
  is.serves_malloc = &arena == &malloc_arena ? 1 : 0;
  is.is_child = arena.is_child ? 1 : 0;
  is.page_size = arena.page_size;
  set(record.config_path, arena.config_path);
  record.growths = report::describe(arena.heap.events.growths);
  record.failures = report::describe(arena.heap.events.failures);
  record.drains = cells(&arena.heap.events.drains);
  record.fork_copies = cells(&arena.fork_copies);
  record.refused_forks = cells(&arena.refused_forks);
  describe_nodes(arena, record.nodes);
}

// A name in /proc/PID/maps needs no descriptor, survives fork, and is hidden from exactly those
// who may not inspect the process.
void leave_marker() {
  char name[64];
  std::snprintf(name, sizeof name, "%s%zx", report::kMarker, reinterpret_cast<uintptr_t>(&block));
  const os::Fd file(memfd_create(name, MFD_CLOEXEC));
  // Without it the heap works all the same.
  if (file) std::ignore = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0);
}

}  // namespace

void publish() {
  const auto open = arenas();
  for (size_t index = 0; index < open.size(); ++index) describe(*open[index], arena_records[index]);
  block.arenas = report::Records<report::ArenaRecord>::of({arena_records, open.size()});
  if (block.header.version != 0) return;

  std::memcpy(block.header.magic, report::kMagic, sizeof report::kMagic);
  block.header.version = report::kVersion;
  block.header.size = sizeof block;
  set(block.library_version, HUGESLAB_VERSION);
  report::describe_sizes(block);
  block.profile = reinterpret_cast<uintptr_t>(&profile::header());
  leave_marker();
}

const report::Block& published() { return block; }

}  // namespace hugeslab::process
