// One fork of a process that has arenas on pool pages: a Copy of each, and the method that fills
// them. That is a Pause, unless every arena asks for a Handover and can have it.
#pragma once

#include <memory>

#include "fork/handover.hpp"
#include "fork/pause.hpp"

namespace hugeslab::fork {

// By the turn's holder.
class Attempt {
 public:
  enum class State {
    kReady,   // it will act at the clone
    kCopied,  // without the trap: it has acted, and the other threads are held
    kForked,
    kFailed,   // the kernel would not clone
    kRefused,  // and logged. Without the trap there may be a child all the same, which exits.
    kVoid,     // the hold has lapsed, and the child exits. Another attempt may work.
  };
  struct Terms {
    long clone_flags = 0;        // of a call of clone()
    bool locks_streams = false;  // as fork() does, and the other ways don't
    int void_so_far = 0;
  };

  // Just before glibc's way to the clone, and just after it in both processes.
  static State begin(const Terms& terms);
  static State end(bool in_child);
  static bool is_under_way() { return current_ != nullptr; }
  static bool is_trapped() { return !current_->untrapped_; }

 private:
  explicit Attempt(const Terms& terms) : terms_(terms) {}
  ~Attempt() { std::ranges::destroy(copies()); }

  void prepare();
  pid_t at_clone(const os::ForkCall& call);
  void copy_ahead();
  bool begin_pause();
  void start_untrapped_child();
  void install_copies();
  void end_untrapped(bool in_child);
  std::span<Copy> copies() { return {copies_, count_}; }

  static Attempt* current_;

  const Terms terms_;
  State state_ = State::kRefused;
  bool threaded_ = false;
  bool untrapped_ = false;
  std::optional<Handover> handover_;
  Pause pause_;
  size_t count_ = 0;
  union {
    Copy copies_[kMaxArenas];
  };
};

// Whether a child of this thread would lack its stack or its control block, and so dump core before
// it could exit. That is logged and counted as a refusal.
bool is_doomed_to_crash();

// For a fork that we fail, in each arena on pool pages.
void count_refusal();

}  // namespace hugeslab::fork
