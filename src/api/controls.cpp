// The names of jemalloc's mallctl that have a true answer here. Reading one allocates nothing
// and stays out of the kernel, since servers do it from their event loop.
//
// In jemalloc's terms the process has one arena, number 0, whose bins are the size classes and
// whose page is the tile. A program can create more arenas and thread caches, but those are only
// numbers: their blocks come from the same heap and count under arena 0.
#include "api/controls.hpp"

#include <sys/types.h>

#include "api/blocks.hpp"
#include "api/summary.hpp"
#include "profile/dump.hpp"

namespace hugeslab::api::controls {
namespace {

using heap::kTileSize;
using report::Totals;

constexpr unsigned kMaxArenas = 4095;  // that fit into mallocx's flags
constexpr ssize_t kNever = -1;         // as a time of decay

// Not zero, so that it lies in a page which loading has already written.
std::atomic<uint64_t> epoch = 1;
std::atomic<unsigned> arenas_created = 1;
std::atomic<bool> destroyed[kMaxArenas];

[[gnu::tls_model("initial-exec")]] constinit thread_local unsigned thread_arena = 0;

template <auto kValue>
int constant(const Call& call) {
  return call.read_only(kValue);
}

bool covers_heap(const Call& call) { return call.arena == 0 || call.arena == kAllArenas; }

Totals summary(const Call& call) { return covers_heap(call) ? api::summarize() : Totals{}; }

template <auto kFigure>
int figure(const Call& call) {
  return call.read_only(std::invoke(kFigure, summary(call)));
}

int small_bytes(const Call& call) {
  const Totals sum = summary(call);
  return call.read_only(sum.live_bytes - sum.large_bytes);
}

// A class's blocks or runs in all arenas, given the bytes of all and of one.
template <auto kBytes>
int count_in_class(const Call& call, size_t bytes_each) {
  size_t bytes = 0;
  for (const process::Arena* arena : process::arenas()) {
    bytes += std::invoke(kBytes, report::totals(arena->heap, call.tag));
  }
  return call.read_only(covers_heap(call) ? ceil_div(bytes, bytes_each) : 0);
}

int class_blocks(const Call& call) {
  return count_in_class<&report::ClassTotals::block_bytes>(call, heap::kClasses[call.tag].size);
}

int class_runs(const Call& call) {
  return count_in_class<&report::ClassTotals::run_bytes>(
      call, heap::kClasses[call.tag].tiles.in_slabs * kTileSize);
}

// Figures are always current, so there is nothing to refresh.
int advance_epoch(const Call& call) {
  if (call.new_value == nullptr) return call.give(epoch.load());
  return call.new_size == sizeof(uint64_t) ? call.give(++epoch) : EINVAL;
}

// Writing would install extent hooks, which could not be honoured.
int create_arena(const Call& call) {
  if (call.writes()) return EPERM;
  for (unsigned old = 1; old < arenas_created; ++old) {
    if (destroyed[old] && destroyed[old].exchange(false)) return call.give(old);
  }
  for (unsigned next = arenas_created; next < kMaxArenas;) {
    if (arenas_created.compare_exchange_weak(next, next + 1)) return call.give(next);
  }
  return EAGAIN;
}

bool exists(size_t arena) { return arena == 0 || (arena < arenas_created && !destroyed[arena]); }

// Only the number goes. Blocks that were allocated under it stay valid.
int destroy_arena(const Call& call) {
  if (call.reads() || call.writes()) return EPERM;
  const bool created = call.arena != 0 && call.arena < arenas_created;
  return created && !destroyed[call.arena].exchange(true) ? 0 : EFAULT;
}

int bind_thread(const Call& call) {
  unsigned arena = thread_arena;
  if (call.new_value != nullptr && !call.take(arena)) return EINVAL;
  if (const int error = call.give(thread_arena)) return error;
  if (call.new_value != nullptr && !exists(arena)) return EFAULT;
  thread_arena = arena;
  return 0;
}

int look_up_arena(const Call& call) {
  const void* block = nullptr;
  return call.take(block) && process::owns(block) ? call.give(0U) : EINVAL;
}

// Nothing decays with time.
int decay_time(const Call& call) {
  ssize_t time = kNever;
  if (call.new_value != nullptr && !call.take(time)) return EINVAL;
  if (time < kNever) return EFAULT;
  return call.give(kNever);
}

// A time of zero is also how programs ask for a purge.
int dirty_decay_time(const Call& call) {
  const int error = decay_time(call);
  if (ssize_t time = kNever; error == 0 && call.take(time) && time == 0) api::trim();
  return error;
}

// With the profiler off, these answer as a jemalloc does that started without prof:true.
int profiling_active(const Call& call) {
  bool active = false;
  if (call.new_value != nullptr && !call.take(active)) return EINVAL;
  if (!profile::is_on()) return active ? ENOENT : call.give(false);
  return call.give(call.new_value != nullptr ? !profile::set_paused(!active)
                                             : profile::load(profile::header().paused) == 0);
}

int profiling_is_on(const Call& call) { return call.read_only(profile::is_on()); }

int log_of_interval(const Call& call) {
  const uint64_t interval = profile::load(profile::header().interval);
  return call.read_only<size_t>(std::bit_width(interval | 1) - 1);
}

int dump_profile(const Call& call) {
  if (!profile::is_on()) return ENOENT;
  if (call.reads()) return EPERM;
  const char* path = nullptr;
  if (call.new_value != nullptr && !call.take(path)) return EINVAL;
  return profile::dump(path) ? 0 : EFAULT;
}

int reset_profile(const Call& call) {
  if (!profile::is_on()) return ENOENT;
  if (call.reads()) return EPERM;
  size_t interval = profile::load(profile::header().interval);
  if (size_t log = 0; call.take(log)) {
    interval = std::clamp(size_t{1} << std::min<size_t>(log, 63), config::kMinProfile,
                          config::kMaxProfile);
  } else if (call.new_value != nullptr) {
    return EINVAL;
  }
  profile::reset(interval);
  return 0;
}

int nothing_to_do(const Call& call) { return call.reads() || call.writes() ? EPERM : 0; }

int purge(const Call& call) {
  const int error = nothing_to_do(call);
  if (error == 0) api::trim();
  return error;
}

int forget_cache(const Call& call) {
  if (call.reads()) return EPERM;
  unsigned cache = 0;
  return call.take(cache) ? 0 : EINVAL;
}

constexpr Control kControls[] = {
    {"epoch", advance_epoch},
    {"stats.allocated", figure<&Totals::live_bytes>},
    {"stats.active", figure<&Totals::active_bytes>},
    {"stats.resident", figure<&Totals::mapped_bytes>},
    {"stats.mapped", figure<&Totals::mapped_bytes>},
    {"stats.metadata", figure<&Totals::metadata_bytes>},
    {"stats.retained", constant<size_t{0}>},
    {"stats.arenas.<arena>.resident", figure<&Totals::mapped_bytes>},
    {"stats.arenas.<arena>.mapped", figure<&Totals::mapped_bytes>},
    {"stats.arenas.<arena>.retained", constant<size_t{0}>},
    {"stats.arenas.<arena>.base", figure<&Totals::metadata_bytes>},
    {"stats.arenas.<arena>.internal", constant<size_t{0}>},
    {"stats.arenas.<arena>.tcache_bytes", figure<&Totals::cached_bytes>},
    {"stats.arenas.<arena>.dirty_decay_ms", constant<kNever>},
    {"stats.arenas.<arena>.muzzy_decay_ms", constant<kNever>},
    {"stats.arenas.<arena>.small.allocated", small_bytes},
    {"stats.arenas.<arena>.large.allocated", figure<&Totals::large_bytes>},
    {"stats.arenas.<arena>.pactive",
     [](const Call& call) { return call.read_only(summary(call).active_bytes / kTileSize); }},
    {"stats.arenas.<arena>.pdirty",
     [](const Call& call) { return call.read_only(summary(call).idle_bytes() / kTileSize); }},
    {"stats.arenas.<arena>.pmuzzy", constant<size_t{0}>},
    {"stats.arenas.<arena>.bins.<bin>.curregs", class_blocks},
    {"stats.arenas.<arena>.bins.<bin>.curslabs", class_runs},

    {"arenas.narenas", [](const Call& call) { return call.read_only(arena_count()); }},
    {"arenas.create", create_arena},
    {"arenas.lookup", look_up_arena},
    {"arenas.quantum", constant<heap::kMinAlignment>},
    {"arenas.page", constant<kTileSize>},
    {"arenas.nbins", constant<heap::kLastClass>},
    {"arenas.nhbins", constant<heap::kLastClass>},
    {"arenas.tcache_max", constant<heap::kMaxSmall>},
    {"arenas.nlextents", constant<0U>},  // large blocks have no classes
    {"arenas.bin.<bin>.nshards", constant<uint32_t{1}>},
    {"arenas.bin.<bin>.size",
     [](const Call& call) { return call.read_only<size_t>(heap::kClasses[call.tag].size); }},
    {"arenas.bin.<bin>.nregs",
     [](const Call& call) { return call.read_only<uint32_t>(heap::kClasses[call.tag].blocks); }},
    {"arenas.bin.<bin>.slab_size",
     [](const Call& call) {
       return call.read_only(heap::kClasses[call.tag].tiles.in_slabs * heap::kTileSize);
     }},

    {"arena.<arena>.purge", purge},
    {"arena.<arena>.destroy", destroy_arena},
    {"arena.<arena>.initialized",
     [](const Call& call) {
       return call.read_only(call.arena == kAllArenas || exists(call.arena));
     }},
    {"thread.arena", bind_thread},

    {"arena.<arena>.decay", nothing_to_do},
    {"arena.<arena>.dirty_decay_ms", dirty_decay_time},
    {"arena.<arena>.muzzy_decay_ms", decay_time},
    {"arenas.dirty_decay_ms", decay_time},
    {"arenas.muzzy_decay_ms", decay_time},
    {"opt.dirty_decay_ms", constant<kNever>},
    {"opt.muzzy_decay_ms", constant<kNever>},
    {"background_thread", [](const Call& call) { return call.fixed(false); }},
    {"opt.background_thread", constant<false>},
    {"stats.background_thread.num_threads", constant<size_t{0}>},
    {"stats.background_thread.num_runs", constant<uint64_t{0}>},
    {"stats.background_thread.run_interval", constant<uint64_t{0}>},

    // Caches belong to cores, so a thread has none to flush.
    {"thread.tcache.enabled", [](const Call& call) { return call.fixed(false); }},
    {"thread.tcache.flush", nothing_to_do},
    {"thread.idle", nothing_to_do},
    {"opt.tcache", constant<false>},
    {"opt.tcache_max", constant<heap::kMaxSmall>},
    {"tcache.create", constant<0U>},
    {"tcache.flush", forget_cache},
    {"tcache.destroy", forget_cache},

    {"version", [](const Call& call) { return call.read_only(HUGESLAB_VERSION "-hugeslab"); }},
    {"config.stats", constant<true>},
    {"config.prof", constant<true>},
    {"config.cache_oblivious", constant<false>},
    {"config.debug", constant<kChecked>},
    {"config.fill", constant<false>},
    {"config.lazy_lock", constant<false>},
    {"config.utrace", constant<false>},
    {"config.xmalloc", constant<false>},
    {"config.malloc_conf", [](const Call& call) { return call.read_only(""); }},
    {"opt.narenas", constant<1U>},
    {"opt.percpu_arena", [](const Call& call) { return call.read_only("disabled"); }},
    {"opt.dss", [](const Call& call) { return call.read_only("disabled"); }},
    {"opt.junk", [](const Call& call) { return call.read_only(kChecked ? "free" : "false"); }},
    {"opt.zero", constant<false>},
    {"opt.zero_realloc", [](const Call& call) { return call.read_only("free"); }},
    {"opt.abort", constant<false>},
    {"opt.abort_conf", constant<false>},
    {"opt.stats_print", constant<false>},

    {"opt.prof", profiling_is_on},
    {"opt.prof_active", profiling_is_on},
    {"opt.prof_accum", profiling_is_on},
    {"opt.prof_prefix", [](const Call& call) { return call.read_only(+profile::kDumpPrefix); }},
    {"opt.lg_prof_sample", log_of_interval},
    {"prof.lg_sample", log_of_interval},
    {"prof.active", profiling_active},
    {"prof.dump", dump_profile},
    {"prof.reset", reset_profile},
};

}  // namespace

std::span<const Control> all() { return kControls; }

unsigned arena_count() { return arenas_created; }

}  // namespace hugeslab::api::controls
