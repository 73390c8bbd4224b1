// One fork of a process that has arenas on the kernel's huge pages.
#pragma once

#include <memory>

#include "process/fork/handover.hpp"

namespace hugeslab::process {

class Attempt {
 public:
  Attempt() {}  // NOLINT(modernize-use-equals-default): leaves the storage untouched
  Attempt(const Attempt&) = delete;
  ~Attempt() { std::ranges::destroy(copies()); }

  // Chooses each arena's method and gets what it needs. Throws Error if the fork can't be safe.
  void prepare();

  // Stands in for the clone, and returns as it does. The child has its heaps by then.
  pid_t fork(const os::ForkCall& call);

  // The steps of fork() around the clone, for where that can't be trapped.
  void fill_copies();
  void set_up_child();
  void count_copies();

 private:
  Method choose_method(const Arena& arena);
  bool has_new_priority_mutex();
  std::span<Copy> copies() { return {copies_, count_}; }

  bool threaded_ = false;
  size_t count_ = 0;
  Copy* handed_over_[kMaxArenas] = {};
  Handover handover_;
  union {
    Copy copies_[kMaxArenas];
  };
};

// Whether the address is in memory that a child does not inherit.
bool is_in_hugetlb_arena(const void* address);

}  // namespace hugeslab::process
