// Finding arenas, and opening them by name.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <utility>

#include "api/public.hpp"
#include "fork/turn.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"
#include "process/bootstrap.hpp"
#include "process/choice.hpp"

namespace hugeslab::api {
namespace {

// It lies outside every arena, because the child of a fork needs it before its copy is in place.
struct Named {
  process::Arena arena;
  process::Choice choice;
};

process::Arena* find_open(std::string_view name) {
  for (process::Arena* arena : process::arenas()) {
    // The embedded default has a name too, but is not the file's arena of that name.
    // Nor is the heap of a child that waits to succeed its holder.
    const process::Choice& choice = *arena->choice;
    if (!choice.plain_will_do && !choice.for_child && choice.settings.name == name) return arena;
  }
  return nullptr;
}

process::Choice choose(const std::string& name) {
  config::Config file = config::load_one(process::config_path(), name);
  file.arenas[0].strict |= process::all_are_strict();
  return {.settings = file.arenas[0], .socket = file.socket, .fenced = true, .checked = kChecked};
}

process::Arena* open(const char* name) {
  if (name == nullptr || !config::is_arena_name(name)) {
    throw Error("an arena's name is 1 to 63 ASCII letters, digits, '_', '-' or '.'.");
  }
  if (!serves_malloc()) throw Error(kNotServing, ENOTSUP);

  const owners::Scope for_good(0);
  // Even to find one: an arena is listed before it is published.
  const fork::Turn turn;
  if (process::Arena* arena = find_open(name)) return arena;
  process::Choice choice = choose(name);
  populate_code();

  // The bootstrap area takes nothing back, so a failed attempt leaves its room to the next.
  static void* room = nullptr;
  if (room == nullptr) room = process::bootstrap::allocate(sizeof(Named), os::page_size());
  if (room == nullptr) throw std::bad_alloc();
  auto* const named = new (room) Named();
  named->choice = std::move(choice);
  try {
    api::open_arena(named->arena, named->choice);
  } catch (...) {
    named->~Named();
    throw;
  }
  room = nullptr;
  return &named->arena;
}

}  // namespace

bool serves_malloc() {
  if (process::serving.load(std::memory_order_acquire)) [[likely]]
    return true;
  void* (*volatile const process_malloc)(size_t) = std::malloc;
  void* const probe = process_malloc(1);
  if (process::owns(probe)) start();
  std::free(probe);
  return process::serving.load(std::memory_order_acquire);
}

void explain(const char* text, char* why, size_t why_size) {
  if (why == nullptr) return os::log("%s", text);
  std::snprintf(why, why_size, "%s", text);
}

}  // namespace hugeslab::api

using namespace hugeslab;

const char* hugeslab_version() noexcept { return HUGESLAB_VERSION; }

hugeslab_arena* hugeslab_arena_open(const char* name, char* why, size_t why_size) noexcept {
  int code = errno;
  process::Arena* arena = nullptr;
  try {
    arena = api::open(name);
  } catch (const Error& error) {
    code = error.code();
    api::explain(error.what(), why, why_size);
  } catch (const std::bad_alloc&) {
    code = ENOMEM;
    api::explain("malloc has no room to open an arena. Open it earlier, or enlarge malloc's arena.",
                 why, why_size);
  }
  errno = code;
  return api::handle_of(arena);
}

void* hugeslab_arena_root(hugeslab_arena* handle) noexcept {
  const process::Arena* const arena = api::arena_at(handle);
  return arena != nullptr && arena->is_shared() ? arena->heap.root() : api::fail(EINVAL, nullptr);
}

hugeslab_arena* hugeslab_malloc_arena() noexcept {
  if (!api::serves_malloc()) return api::fail(ENOTSUP, nullptr);
  return api::handle_of(&process::malloc_arena);
}

hugeslab_arena* hugeslab_arena_of(const void* address) noexcept {
  process::Arena* const arena = process::arena_of(address);
  return arena != nullptr ? api::handle_of(arena) : api::fail(ENOENT, nullptr);
}
