#include "process/publish.hpp"

#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <tuple>

#include "os/file.hpp"
#include "process/arenas.hpp"
#include "process/membership.hpp"
#include "profile/sampler.hpp"
#include "report/insides.hpp"

namespace hugeslab::process {
namespace {

static_assert(kMaxArenas <= report::kMaxArenas);

report::Block block;

template <size_t kSize>
void set(char (&field)[kSize], std::string_view text) {
  field[text.copy(field, kSize - 1)] = '\0';
}

void describe(const Arena& arena, report::ArenaRecord& record) {
  static constexpr const char* kBackings[] = {"reserved", "hugetlb", "thp", "copy"};
  const config::Arena& settings = arena.choice->settings;
  set(record.name, settings.name);
  set(record.backing, kBackings[static_cast<int>(arena.backing)]);
  set(record.chosen_backing, config::word(settings.backing));
  set(record.front, arena.heap.fronts().uses_rseq() ? "rseq" : "portable");
  set(record.when_full, config::word(settings.when_full));
  set(record.fallback, arena.fallback);
  record.serves_malloc = &arena == &malloc_arena ? 1 : 0;
  record.is_child = arena.is_child ? 1 : 0;
  record.shared_inode = arena.is_shared() ? arena.membership->inode() : 0;
  record.page_size = arena.page_size;
  set(record.config_path, arena.config_path);
  record.boundary_bytes = arena.choice->fenced ? kRangeBytes : 0;
  record.heap = &arena.heap;
#define HUGESLAB_POINT(name, kind, help) record.name = &arena.name;
  HUGESLAB_PROCESS_FIGURES(HUGESLAB_POINT)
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
  for (size_t index = 0; index < open.size(); ++index) describe(*open[index], block.arenas[index]);
  std::atomic_ref(block.arena_count).store(open.size(), std::memory_order_release);
  if (block.header.version != 0) return;

  std::memcpy(block.header.magic, report::kMagic, sizeof report::kMagic);
  block.header.version = report::kVersion;
  block.header.size = sizeof block;
  set(block.library_version, HUGESLAB_VERSION);
  block.heap_shape = report::Insides::shape();
  block.profile = &profile::header();
  leave_marker();
}

const report::Block& published() { return block; }

}  // namespace hugeslab::process
