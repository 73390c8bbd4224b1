// This process's part in a shared arena. lease/members.hpp says how a number is won.
//
// The arena is mapped through the description that has the number's lock, and no descriptor of that
// one stays open. So the number is free exactly when the process can't touch the heap any more.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <vector>

#include "process/arena.hpp"

namespace hugeslab::process {

class Membership {
 public:
  // Gets the arena from the daemon, maps it and joins its heap. The Arena starts a page. Throws
  // Error.
  explicit Membership(Arena& arena);

  // In a new child, which must not use its parent's fronts. It can't refuse, so without a number
  // it goes on without fronts. If it was forked in the middle of a Call, it may only read.
  void rejoin() noexcept;
  // Gives back what dead members had cached. True if there was one. Leaves errno alone.
  bool bury_dead() noexcept;

  uint64_t inode() const { return file_.st_ino; }

 private:
  lease::ShareWish wish() const;
  os::Fd reopen_kept() const;
  os::Fd new_description();
  unsigned map_as_member();
  void join(unsigned number);

  Arena& arena_;
  std::vector<heap::Shape::Cpu> cpus_;
  const bool rseq_ = os::enable_rseq();
  unsigned number_ = heap::Heap::kNoMember;
  struct stat file_ = {};
  // Only to make new descriptions from, without the daemon. The program may close it.
  std::atomic<int> kept_ = -1;
};

}  // namespace hugeslab::process
