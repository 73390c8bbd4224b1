// The method that an arena may ask for, to spare its threads the pause. Just before the clone the
// parent gives up its access to the arenas. The child copies them from the view, and hands each
// page back once it has its copy.
//
// Why that is one moment of the parent: from withhold() until the clone is over, nothing can hand a
// page back, so the arenas don't change. A thread that touches one stops at that access, and makes
// no later store anywhere. The kernel's snapshot of all other memory falls within that time, so it
// belongs with these very arenas. Afterwards a page changes only when its copy has been made.
//
// Write protection would let readers run on. But lifting it leaves a page read-only until its next
// fault, which only the parent could take in advance, and the parent has no thread to spare.
#pragma once

#include <optional>

#include "fork/copy.hpp"
#include "os/fork_trap.hpp"
#include "os/userfault.hpp"

namespace hugeslab::fork {

class Handover {
 public:
  explicit Handover(std::span<Copy> copies) : copies_(copies) {}
  Handover(const Handover&) = delete;
  ~Handover();

  // False unless every arena asks for it, and this process can have all that it takes.
  bool prepare(long clone_flags);

  // Waits until any earlier child has its copy, makes the call, and returns as that does. In the
  // child the copies are filled by then. Nothing if it turns out not to work, and then all is as it
  // was.
  std::optional<pid_t> fork(const os::ForkCall& call);

 private:
  enum class State { kNew, kReady, kWithheld, kOver };

  struct Page {
    const Copy* copy;
    const Copy::Part* part;
    uint32_t index;  // in the part
    uint32_t free_slabs;
    bool handed_back;
  };

  template <class Visit>
  void for_each_part(Visit visit) const {
    for (const Copy& copy : copies_) {
      for (const Copy::Part& part : copy.parts()) visit(copy, part);
    }
  }

  void get_resources();
  bool open_faults();
  std::optional<pid_t> withhold_and_clone(const os::ForkCall& call);
  bool withhold();
  void let_go();
  void leave_pages_to(pid_t child);
  int await_sole_holder();

  // In the child.
  void copy_all();
  void list_pages();
  Page* page_at(uintptr_t address) const;
  void hand_back(Page& page) const;

  const std::span<Copy> copies_;
  State state_ = State::kNew;
  os::Userfault faults_;
  size_t watched_parts_ = 0;
  // Only ever closed. Its write end is open for longer than `faults_` at both ends of their lives,
  // so a process that inherits the one inherits the other.
  int pipe_[2] = {-1, -1};
  // A spare reference to `faults_` is in flight to [0]. The child sends a byte to [1] when its
  // watchdog is set, and another when it is through.
  int sockets_[2] = {-1, -1};
  int pidfd_ = -1;
  std::span<Page> pages_;  // in the order of for_each_part
};

// Before a PTHREAD_PRIO_INHERIT mutex is made here. The kernel can't wait for a withheld page on
// behalf of one, and glibc aborts on the EFAULT, so its arena is never handed over again.
void note_priority_mutex(const void* address);

}  // namespace hugeslab::fork
