// The method that serves everyone: hold the other threads still, copy, clone, let go.
//
// From the copy until the clone no thread runs, so the copies and the kernel's snapshot of all
// other memory are of one moment. A process with one thread has nobody to hold.
#pragma once

#include "fork/copy.hpp"
#include "os/fork_trap.hpp"
#include "threads/hold.hpp"

namespace hugeslab::fork {

class Pause {
 public:
  Pause() = default;
  Pause(const Pause&) = delete;
  ~Pause();

  void prepare(std::span<Copy> copies, bool threaded);

  // Makes the call and returns as it does, with the copies filled. Nothing if it is refused.
  std::optional<pid_t> fork(const os::ForkCall& call);

  // The same in two halves, around a clone that can't be trapped. glibc takes locks on the way to
  // it, and a held thread may have one. So the threads go on by themselves after `patience_ns`, and
  // the fork is void: end() is false in both processes, and the child must exit.
  bool begin(int64_t patience_ns);
  bool end(bool in_child);

 private:
  enum class State { kNew, kReady, kCopied, kEnded };
  enum class Verdict { kOpen, kValid, kVoid };

  bool hold_and_copy();
  bool let_go();

  std::span<Copy> copies_;
  bool threaded_ = false;
  State state_ = State::kNew;
  threads::Hold hold_;
  int64_t copy_since_ns_ = 0;
  std::atomic<Verdict>* verdict_ = nullptr;  // shared with the child
};

}  // namespace hugeslab::fork
