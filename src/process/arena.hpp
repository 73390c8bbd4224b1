// An arena as this process has it: memory of some backing, with a heap built on it.
#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "config/config.hpp"
#include "config/plan.hpp"
#include "heap/heap.hpp"
#include "lease/instance.hpp"
#include "process/page_marks.hpp"
#include "process/ranges.hpp"
#include "process/shape.hpp"

namespace hugeslab::process {

// What the process asked for.
struct Choice {
  config::Arena settings;
  std::string socket;
  bool plain_will_do = false;  // the embedded default: small pages where huge ones are off
  bool lazy = false;           // small pages, and none is faulted in ahead of use
  bool for_child = false;      // in place of the arena that this process's parent holds
  bool fenced = false;         // opened by name: no block crosses the end of an I/O range
  bool checked = false;        // by the checked library
};

// What it has.
enum class Backing { kReserved, kHugetlb, kThp, kCopy };

class Membership;

// Zero until opened, and never destroyed: blocks are freed until the last thread is gone.
struct Arena {
  // These throw Error. The instance has no file unless the arena is on pool pages.
  lease::Instance open(const Choice& choice);
  void open_shared(const Choice& choice);

  // In a child whose copy is in the arena's place: on an instance, or else in ordinary memory.
  void adopt_copy(bool on_instance);

  // Pages of the kernel's pool.
  bool is_hugetlb() const { return backing == Backing::kReserved || backing == Backing::kHugetlb; }
  bool is_shared() const { return choice->settings.shared; }
  // Pool pages that a child must neither share nor inherit.
  bool is_copied_by_forks() const { return is_hugetlb() && !is_shared(); }
  // Growth apart.
  bool contains(const void* address) const {
    return std::ranges::any_of(parts(), [&](const heap::NodeMemory& part) {
      return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(part.arena.data()) <
             part.arena.size();
    });
  }
  // Each node's part of the arena, in the order of an instance's plan.
  std::span<const heap::NodeMemory> parts() const { return ranges.parts(); }
  size_t bytes() const { return ranges.bytes(); }

  // Says, for `status`, why the arena is not what was chosen.
  void note_fallback(const char* reason);

  heap::Heap heap;
  Ranges ranges;
  PageMarks marks;
  const Choice* choice = nullptr;
  Membership* membership = nullptr;  // if it is shared
  Backing backing = {};
  size_t page_size = 0;
  char fallback[256] = {};
  char config_path[512] = {};  // absolute, for `status`; empty if there is none or it is too long
  heap::Relaxed<uint64_t> fork_copies;
  heap::Relaxed<uint64_t> refused_forks;
  heap::Relaxed<uint64_t> longest_fork_pause_ns;
  bool binds_memory = false;  // to each part's node
  bool is_child = false;      // by fork or exec, of the process that holds the chosen arena

 private:
  void note_config_path();
  void map(const config::Plan& plan, const lease::Instance& instance);
  void build(const os::Topology& topology);
};

// Marks a call that changes an arena's heap. If the arena is shared and a signal handler forks in
// the middle of the call, only the parent may finish it: see Membership::rejoin().
class Call {
 public:
  explicit Call(const Arena* arena) : is_shared_(arena != nullptr && arena->membership != nullptr) {
    if (is_shared_) ++on_shared_;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  Call(const Call&) = delete;
  ~Call() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (is_shared_) --on_shared_;
  }

  static bool is_under_way_on_shared() { return on_shared_ != 0; }

 private:
  [[gnu::tls_model("initial-exec")]] static constinit thread_local unsigned on_shared_;
  const bool is_shared_;
};

}  // namespace hugeslab::process
