#include "api/created.hpp"

#include <pthread.h>

#include "api/owners.hpp"
#include "api/public.hpp"

namespace hugeslab::api::created {
namespace {

using owners::kMaxArenas;

std::atomic<unsigned> numbers_used = 1;

// Zero for a number that is free, and else one more than the threads that are bound to it.
std::atomic<uint32_t> users[kMaxArenas];

bool change_users(size_t arena, uint32_t from, uint32_t to) {
  return users[arena].compare_exchange_strong(from, to);
}

bool is_created(size_t arena) { return arena != 0 && arena < kMaxArenas && users[arena] != 0; }

void unbind_thread(void* = nullptr) {
  if (const unsigned arena = std::exchange(owners::current, 0); arena != 0) --users[arena];
}

bool unbind_at_exit() {
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, unbind_thread) == 0;
  return has_key && pthread_setspecific(key, &key) == 0;
}

}  // namespace

unsigned count() { return numbers_used; }

bool exists(size_t arena) { return arena == 0 || is_created(arena); }

std::optional<unsigned> create() {
  serves_malloc();  // a heap that started later would not be diverted
  owners::prepare();
  for (unsigned arena = 1; arena < kMaxArenas; ++arena) {
    if (users[arena] != 0 || !change_users(arena, 0, 1)) continue;
    unsigned used = numbers_used;
    while (used <= arena && !numbers_used.compare_exchange_weak(used, arena + 1)) continue;
    return arena;
  }
  return std::nullopt;
}

bool reset(size_t arena) {
  if (!is_created(arena)) return false;
  owners::release_all(arena);
  return true;
}

// The number stays taken until its blocks are gone, or its next user's would go with them.
bool destroy(size_t arena) {
  return is_created(arena) && users[arena] == 1 && reset(arena) && change_users(arena, 1, 0);
}

bool bind_thread(unsigned arena) {
  if (!exists(arena)) return false;
  if (arena != 0) {
    if (!unbind_at_exit()) return false;
    ++users[arena];
    process::malloc_arena.heap.divert();  // the fast path would hand out blocks unrecorded
  }
  unbind_thread();
  owners::current = arena;
  return true;
}

}  // namespace hugeslab::api::created
