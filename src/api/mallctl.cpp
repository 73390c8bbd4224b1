// jemalloc's mallctl: the names that mean something for this heap. Reading one allocates nothing
// and stays out of the kernel, since servers do it from their event loop.
//
// In jemalloc's terms the process has one arena, number 0, whose bins are the size classes and
// whose page is the slab. A program can create more arenas and thread caches, but those are only
// numbers: their blocks come from the same heap and count under arena 0.
#include <cerrno>
#include <charconv>
#include <cstring>
#include <string_view>

#include "api/blocks.hpp"
#include "api/summary.hpp"

using namespace hugeslab;
using api::Summary;
using heap::kSlabSize;

namespace {

constexpr size_t kAllArenas = 4096;    // MALLCTL_ARENAS_ALL
constexpr unsigned kMaxArenas = 4095;  // that fit into mallocx's flags
constexpr size_t kMaxDepth = 6;

// Not zero, so that it lies in a page which loading has already written.
std::atomic<uint64_t> epoch = 1;
std::atomic<unsigned> arena_count = 1;

// The arguments of one call, with jemalloc's rules for them.
struct Call {
  template <class T>
  int give(T value) const {
    if (old_value == nullptr || old_size == nullptr) return 0;
    const bool fits = *old_size == sizeof value;
    *old_size = std::min(*old_size, sizeof value);
    std::memcpy(old_value, &value, *old_size);
    return fits ? 0 : EINVAL;
  }
  bool reads() const { return old_value != nullptr || old_size != nullptr; }
  bool writes() const { return new_value != nullptr || new_size != 0; }

  template <class T>
  int read_only(T value) const {
    return writes() ? EPERM : give(value);
  }
  // A setting that may be written, and stays as it is.
  template <class T>
  int fixed(T value) const {
    return new_value != nullptr && new_size != sizeof value ? EINVAL : give(value);
  }

  void* old_value;
  size_t* old_size;
  const void* new_value;
  size_t new_size;
  size_t arena = kAllArenas;
  unsigned tag = 0;  // the bin's size class
};

template <auto kValue>
int constant(const Call& call) {
  return call.read_only(kValue);
}

bool covers_heap(const Call& call) { return call.arena == 0 || call.arena == kAllArenas; }

Summary summary(const Call& call) { return covers_heap(call) ? api::summarize() : Summary{}; }

template <size_t Summary::* kFigure>
int figure(const Call& call) {
  return call.read_only(summary(call).*kFigure);
}

int small_bytes(const Call& call) {
  const Summary sum = summary(call);
  return call.read_only(sum.live - sum.large);
}

template <class Count>
int over_nodes(const Call& call, Count count) {
  size_t total = 0;
  for (const process::Arena* arena : process::arenas()) {
    for (const heap::Node* node : arena->heap.nodes())
      total += count(node->usage.classes[call.tag]);
  }
  return call.read_only(covers_heap(call) ? total : 0);
}

// Figures are always current, so there is nothing to refresh.
int advance_epoch(const Call& call) {
  if (call.new_value == nullptr) return call.give(epoch.load());
  return call.new_size == sizeof(uint64_t) ? call.give(++epoch) : EINVAL;
}

// Writing would install extent hooks, which could not be honoured.
int create_arena(const Call& call) {
  if (call.writes()) return EPERM;
  for (unsigned next = arena_count; next < kMaxArenas;) {
    if (arena_count.compare_exchange_weak(next, next + 1)) return call.give(next);
  }
  return EAGAIN;
}

int nothing_to_do(const Call& call) { return call.reads() || call.writes() ? EPERM : 0; }

int purge(const Call& call) {
  const int error = nothing_to_do(call);
  if (error == 0) api::trim();
  return error;
}

int forget_cache(const Call& call) {
  if (call.reads()) return EPERM;
  return call.new_value != nullptr && call.new_size == sizeof(unsigned) ? 0 : EINVAL;
}

// The parts of a dotted name. `depth` is past kMaxDepth if there are too many.
struct Path {
  constexpr Path(const char* name) {
    for (std::string_view rest = name; depth++ < kMaxDepth;) {
      const size_t dot = rest.find('.');
      parts[depth - 1] = rest.substr(0, dot);
      if (dot == std::string_view::npos) break;
      rest.remove_prefix(dot + 1);
    }
  }
  bool is_index(size_t level) const { return parts[level].starts_with('<'); }

  std::string_view parts[kMaxDepth] = {};
  size_t depth = 0;
};

struct Control {
  Path path;
  int (*answer)(const Call&);
};

constexpr Control kControls[] = {
    {"epoch", advance_epoch},
    {"stats.allocated", figure<&Summary::live>},
    {"stats.active", figure<&Summary::active>},
    {"stats.resident", figure<&Summary::mapped>},
    {"stats.mapped", figure<&Summary::mapped>},
    {"stats.metadata", figure<&Summary::metadata>},
    {"stats.retained", constant<size_t{0}>},
    {"stats.arenas.<arena>.resident", figure<&Summary::mapped>},
    {"stats.arenas.<arena>.mapped", figure<&Summary::mapped>},
    {"stats.arenas.<arena>.small.allocated", small_bytes},
    {"stats.arenas.<arena>.large.allocated", figure<&Summary::large>},
    {"stats.arenas.<arena>.pactive",
     [](const Call& call) { return call.read_only(summary(call).active / kSlabSize); }},
    {"stats.arenas.<arena>.pdirty",
     [](const Call& call) { return call.read_only(summary(call).idle() / kSlabSize); }},
    {"stats.arenas.<arena>.pmuzzy", constant<size_t{0}>},
    {"stats.arenas.<arena>.bins.<bin>.curregs",
     [](const Call& call) {
       return over_nodes(call, [](const auto& usage) -> size_t { return usage.blocks.now; });
     }},
    {"stats.arenas.<arena>.bins.<bin>.curslabs",
     [](const Call& call) {
       return over_nodes(call, [](const auto& usage) -> size_t { return usage.runs; });
     }},

    {"arenas.narenas", [](const Call& call) { return call.read_only(arena_count.load()); }},
    {"arenas.create", create_arena},
    {"arenas.quantum", constant<heap::kMinAlignment>},
    {"arenas.page", constant<kSlabSize>},
    {"arenas.nbins", constant<heap::kLastClass>},
    {"arenas.bin.<bin>.size",
     [](const Call& call) { return call.read_only<size_t>(heap::kClasses[call.tag].size); }},
    {"arenas.bin.<bin>.nregs",
     [](const Call& call) { return call.read_only<uint32_t>(heap::kClasses[call.tag].blocks); }},
    {"arenas.bin.<bin>.slab_size",
     [](const Call& call) { return call.read_only(heap::kClasses[call.tag].slabs * kSlabSize); }},

    {"arena.<arena>.purge", purge},
    {"arena.<arena>.decay", nothing_to_do},  // nothing decays with time
    {"background_thread", [](const Call& call) { return call.fixed(false); }},
    {"opt.background_thread", constant<false>},
    {"stats.background_thread.num_threads", constant<size_t{0}>},

    // Caches belong to cores, so a thread has none to flush.
    {"thread.tcache.enabled", [](const Call& call) { return call.fixed(false); }},
    {"thread.tcache.flush", nothing_to_do},
    {"tcache.create", constant<0U>},
    {"tcache.flush", forget_cache},
    {"tcache.destroy", forget_cache},

    {"version", [](const Call& call) { return call.read_only(HUGESLAB_VERSION "-hugeslab"); }},
    {"config.stats", constant<true>},
    {"config.prof", constant<false>},
};

// A MIB has the number of the control in place of each word, and an index as it is. So a caller
// can change an index in a MIB, as with jemalloc. A name may stop short of a control's.
bool translate(const Path& name, size_t* mib) {
  const auto matches = [&](const Control& control) {
    if (name.depth > control.path.depth) return false;
    for (size_t level = 0; level < name.depth; ++level) {
      const std::string_view part = name.parts[level];
      if (control.path.is_index(level)) {
        const auto [end, error] = std::from_chars(part.begin(), part.end(), mib[level]);
        if (error != std::errc() || end != part.end()) return false;
      } else {
        if (part != control.path.parts[level]) return false;
        mib[level] = &control - kControls;
      }
    }
    return true;
  };
  return std::ranges::any_of(kControls, matches);
}

int answer(std::span<const size_t> mib, Call call) {
  if (mib.empty() || mib[0] >= std::size(kControls)) return ENOENT;
  const Control& control = kControls[mib[0]];
  if (mib.size() != control.path.depth) return ENOENT;
  for (size_t level = 1; level < mib.size(); ++level) {
    const size_t index = mib[level];
    if (!control.path.is_index(level)) {
      if (index != mib[0]) return ENOENT;
    } else if (control.path.parts[level] == "<bin>") {
      if (index >= heap::kLastClass) return ENOENT;
      call.tag = index + 1;
    } else {
      const size_t count = arena_count;  // as an index, the older way to say all
      if (index > count && index != kAllArenas) return ENOENT;
      call.arena = index == count ? kAllArenas : index;
    }
  }
  return control.answer(call);
}

}  // namespace

extern "C" {

HUGESLAB_EXPORT int mallctl(const char* name, void* old_value, size_t* old_size, void* new_value,
                            size_t new_size) noexcept {
  const Path path(name);
  size_t mib[kMaxDepth];
  if (!translate(path, mib)) return ENOENT;
  return answer({mib, path.depth}, {old_value, old_size, new_value, new_size});
}

HUGESLAB_EXPORT int mallctlnametomib(const char* name, size_t* mib, size_t* depth) noexcept {
  const Path path(name);
  size_t whole[kMaxDepth];
  if (!translate(path, whole)) return ENOENT;
  *depth = std::min(*depth, path.depth);
  std::copy_n(whole, *depth, mib);
  return 0;
}

HUGESLAB_EXPORT int mallctlbymib(const size_t* mib, size_t depth, void* old_value, size_t* old_size,
                                 void* new_value, size_t new_size) noexcept {
  return answer({mib, depth}, {old_value, old_size, new_value, new_size});
}

}  // extern "C"
