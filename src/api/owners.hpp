// Which blocks belong to the arenas that a program creates through mallctl.
//
// Those blocks come from malloc's heap like any others, so they stay on its huge pages and under
// its cap. Each is recorded when it is allocated, and its tile is watched, so that its `free`
// leaves the fast path and strikes it off. Nothing here takes a lock.
#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace hugeslab::api::owners {

inline constexpr unsigned kMaxArenas = 4095;  // that fit into mallocx's flags

// The arena that gets this thread's new blocks. Those of arena 0 are not recorded.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local unsigned current = 0;

// Set for good by prepare(). From then on no tile may be unwatched.
inline constinit std::atomic<bool> in_use = false;

class Scope {
 public:
  explicit Scope(unsigned owner) : before_(std::exchange(current, owner)) {}
  Scope(const Scope&) = delete;
  ~Scope() { current = before_; }

 private:
  unsigned before_;
};

// Before the first record(). Afterwards, that stays out of the kernel while the arena has room.
void prepare();

// As the current arena's. False if there is no memory for the record.
bool record(const void* block) noexcept;
// Of any block, before it is released.
void forget(const void* block) noexcept;
// Of any block whose usable size has changed in place.
void note_resize(const void* block, size_t usable_before) noexcept;
unsigned owner_of(const void* block);

// The usable bytes of an arena's blocks.
struct Bytes {
  size_t small;
  size_t large;
};
Bytes bytes_of(unsigned owner);

// No other thread may use that arena's blocks meanwhile.
void release_all(unsigned owner);

}  // namespace hugeslab::api::owners
