// The names of jemalloc's mallctl that have a true answer here. Reading one allocates nothing
// and stays out of the kernel, since servers do it from their event loop.
//
// In jemalloc's terms the heap is arena 0, whose bins are the size classes and whose page is the
// tile. The arenas that a program creates draw on that same heap, and have no bins.
#include "api/controls.hpp"

#include <sys/types.h>

#include "api/blocks.hpp"
#include "api/created.hpp"
#include "api/epoch.hpp"
#include "api/summary.hpp"
#include "profile/dump.hpp"

namespace hugeslab::api::controls {
namespace {

using heap::kTileSize;

constexpr ssize_t kNever = -1;  // as a time of decay

template <auto kValue>
int constant(const Call& call) {
  return call.read_only(kValue);
}

bool covers_heap(const Call& call) { return call.arena == 0 || call.arena == kAllArenas; }

template <epoch::Figure kFigure, size_t kUnit = 1>
int figure(const Call& call) {
  if (call.arena == kDestroyedArenas) return call.read_only(size_t{0});
  const size_t bytes =
      call.arena == kAllArenas ? epoch::bytes(kFigure) : epoch::bytes(kFigure, call.arena);
  return call.read_only(bytes / kUnit);
}

template <size_t epoch::Bin::* kCount>
int count_in_bin(const Call& call) {
  return call.read_only(covers_heap(call) ? epoch::bin(call.tag).*kCount : 0);
}

int advance_epoch(const Call& call) {
  if (call.new_value == nullptr) return call.give(epoch::current());
  return call.new_size == sizeof(uint64_t) ? call.give(epoch::advance()) : EINVAL;
}

// Writing would install extent hooks, which could not be honoured.
int create_arena(const Call& call) {
  if (call.writes()) return EPERM;
  const std::optional<unsigned> arena = created::create();
  return arena ? call.give(*arena) : EAGAIN;
}

template <bool (*kOrder)(size_t arena)>
int order_to_arena(const Call& call) {
  if (call.reads() || call.writes()) return EPERM;
  return kOrder(call.arena) ? 0 : EFAULT;
}

int bind_thread(const Call& call) {
  unsigned arena = owners::current;
  if (call.new_value != nullptr && !call.take(arena)) return EINVAL;
  if (const int error = call.give(owners::current)) return error;
  return call.new_value == nullptr || created::bind_thread(arena) ? 0 : EFAULT;
}

int look_up_arena(const Call& call) {
  const void* block = nullptr;
  return call.take(block) && process::owns(block) ? call.give(owners::owner_of(block)) : EINVAL;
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
    {"stats.allocated", figure<epoch::kLive>},
    {"stats.active", figure<epoch::kActive>},
    {"stats.resident", figure<epoch::kMapped>},
    {"stats.mapped", figure<epoch::kMapped>},
    {"stats.metadata", figure<epoch::kMetadata>},
    {"stats.retained", constant<size_t{0}>},
    {"stats.arenas.<arena>.resident", figure<epoch::kMapped>},
    {"stats.arenas.<arena>.mapped", figure<epoch::kMapped>},
    {"stats.arenas.<arena>.retained", constant<size_t{0}>},
    {"stats.arenas.<arena>.base", figure<epoch::kMetadata>},
    {"stats.arenas.<arena>.internal", constant<size_t{0}>},
    {"stats.arenas.<arena>.tcache_bytes", figure<epoch::kCached>},
    {"stats.arenas.<arena>.dirty_decay_ms", constant<kNever>},
    {"stats.arenas.<arena>.muzzy_decay_ms", constant<kNever>},
    {"stats.arenas.<arena>.small.allocated", figure<epoch::kSmall>},
    {"stats.arenas.<arena>.large.allocated", figure<epoch::kLarge>},
    {"stats.arenas.<arena>.pactive", figure<epoch::kActive, kTileSize>},
    {"stats.arenas.<arena>.pdirty", figure<epoch::kIdle, kTileSize>},
    {"stats.arenas.<arena>.pmuzzy", constant<size_t{0}>},
    {"stats.arenas.<arena>.bins.<bin>.curregs", count_in_bin<&epoch::Bin::blocks>},
    {"stats.arenas.<arena>.bins.<bin>.curslabs", count_in_bin<&epoch::Bin::slabs>},

    {"arenas.narenas", [](const Call& call) { return call.read_only(created::count()); }},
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
     [](const Call& call) { return call.read_only<uint32_t>(epoch::slab_of(call.tag).blocks); }},
    {"arenas.bin.<bin>.slab_size",
     [](const Call& call) { return call.read_only(epoch::slab_of(call.tag).bytes); }},

    {"arena.<arena>.purge", purge},
    {"arena.<arena>.reset", order_to_arena<created::reset>},
    {"arena.<arena>.destroy", order_to_arena<created::destroy>},
    {"arena.<arena>.initialized",
     [](const Call& call) {
       return call.read_only(call.arena == kAllArenas || created::exists(call.arena));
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

}  // namespace hugeslab::api::controls
