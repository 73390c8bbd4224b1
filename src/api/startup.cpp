#include "api/startup.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sysexits.h>

#include <cstdlib>
#include <cstring>

#include "api/heir.hpp"
#include "fork/guard.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"
#include "process/arenas.hpp"
#include "process/bootstrap.hpp"
#include "process/choice.hpp"
#include "process/environment.hpp"
#include "process/trouble.hpp"

namespace hugeslab::api {
namespace {

namespace bootstrap = process::bootstrap;
using process::Choice;
using process::malloc_arena;
using process::serving;

// Constructors that run before ours may take this much; more starts the heap early.
constexpr size_t kEarlyBytes = MiB;

std::atomic<bool> started;

// An object that the loader has mapped.
struct Object {
  Object() = default;
  explicit Object(const dl_phdr_info& info)
      : base(info.dlpi_addr), segments(info.dlpi_phdr, info.dlpi_phnum) {}

  bool holds(auto* function) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(function) - base;
    return std::ranges::any_of(segments, [&](const auto& segment) {
      return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
    });
  }

  void populate() const {
    for (const auto& segment : segments) {
      if (segment.p_type != PT_LOAD) continue;
      os::populate(reinterpret_cast<void*>(base + segment.p_vaddr), segment.p_filesz, false);
    }
  }

  uintptr_t base = 0;
  std::span<const ElfW(Phdr)> segments;
};

// Found once, since a child that is forked during a search never gets the loader's lock again.
constinit Object own_object, libc_object;

void find_objects() {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void*) {
        const Object object(*info);
        if (object.holds(&populate_code)) {
          own_object = object;
        } else if (object.holds(&memset)) {
          libc_object = object;
        }
        return 0;
      },
      nullptr);
}

[[noreturn]] void refuse(const std::exception& error) {
  os::log("%s", error.what());
  _exit(EX_CONFIG);
}

// Most such children only help, so one that can't have that heap starts like any other.
bool open_as_successor() {
  try {
    const std::optional<Choice> choice = process::choose_as_successor();
    if (choice) api::open_arena(malloc_arena, *new Choice(*choice));
    return choice.has_value();
  } catch (const Error&) {
    return false;
  }
}

// Before the program's own constructors, also when linked statically.
[[gnu::constructor(101)]] void on_load() {
  process::settle_environment();
  if (started) return;
  // Through the dynamic linker, and through any wrapper that passes the call on.
  void* (*volatile const process_malloc)(size_t) = std::malloc;
  const size_t before = bootstrap::used_bytes();
  std::free(process_malloc(1));
  if (started || bootstrap::used_bytes() != before) return start();
  // The checked library may be preloaded over the one that the program links.
  Dl_info server = {};
  dladdr(reinterpret_cast<void*>(process_malloc), &server);
  if (server.dli_fname != nullptr && std::strstr(server.dli_fname, "libhugeslab") != nullptr)
    return;
  try {
    // The programs that a server starts may have a malloc of their own.
    if (process::all_are_strict() && !process::choose_malloc_arena().for_child) {
      process::end_strictly("%s", kNotServing);
    }
  } catch (const std::exception& error) {
    refuse(error);
  }
  os::log("%s", kNotServing);
}

}  // namespace

void start() {
  if (started.exchange(true)) return;
  const int saved_errno = errno;
  try {
    const Choice& choice = *new Choice(process::choose_malloc_arena());
    const bool is_heir = choice.for_child && open_as_successor();
    if (!is_heir) api::open_arena(malloc_arena, choice);
    const config::Arena& settings = malloc_arena.choice->settings;
    const bool on_pool =
        is_heir ? settings.backing != config::Backing::kThp : malloc_arena.is_hugetlb();
    if (on_pool && settings.page_aligned == config::PageAligned::kOrdinary) {
      process::open_for_page_aligned(*new Choice(process::choose_for_page_aligned(malloc_arena)));
    }
    find_objects();
    if (is_heir || !choice.lazy) populate_code();
    if (is_heir) become_heir();
  } catch (const std::exception& error) {
    refuse(error);
  }
  serving.store(true, std::memory_order_release);
  errno = saved_errno;
}

void open_arena(process::Arena& arena, const Choice& choice) {
  const lease::Instance instance = process::open_arena(arena, choice);
  try {
    fork::guard(arena, instance);
  } catch (...) {
    arena.ranges.unreserve();
    throw;
  }
  process::add_arena(arena);
}

void* allocate_for_malloc(const heap::Request& request) {
  if (!serving.load(std::memory_order_acquire)) [[unlikely]] {
    const int saved_errno = errno;
    if (request.size > kEarlyBytes || bootstrap::used_bytes() > kEarlyBytes) start();
    const bool early = !serving.load(std::memory_order_acquire);
    void* const block = early ? bootstrap::allocate(request.size, request.alignment) : nullptr;
    errno = saved_errno;
    if (early) return block;
  }
  inherit_if_due();
  return process::allocate(request);
}

void populate_code(Code code) {
  if (code == Code::kOfHeap) {
    own_object.populate();
    libc_object.populate();
  } else {
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void*) {
          Object(*info).populate();
          return 0;
        },
        nullptr);
  }
  sched_getcpu();  // the vDSO's page, for the portable front
}

}  // namespace hugeslab::api
