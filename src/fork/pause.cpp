#include "fork/pause.hpp"

#include <sys/mman.h>

#include <cstring>

#include "fork/turn.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace hugeslab::fork {

Pause::~Pause() {
  HUGESLAB_ASSERT(state_ != State::kCopied);
  if (verdict_ != nullptr) munmap(verdict_, sizeof *verdict_);
}

void Pause::prepare(std::span<Copy> copies, bool threaded) {
  HUGESLAB_ASSERT(state_ == State::kNew);
  copies_ = copies;
  threaded_ = threaded;
  state_ = State::kReady;
}

std::optional<pid_t> Pause::fork(const os::ForkCall& call) {
  if (!hold_and_copy()) return std::nullopt;
  const pid_t pid = call();
  let_go();
  return pid;
}

bool Pause::hold_and_copy() {
  HUGESLAB_ASSERT(state_ == State::kReady);
  if (threaded_ && !hold_.begin(program_signals())) return false;
  state_ = State::kCopied;
  copy_since_ns_ = os::now_ns();
  const auto unreadable = std::ranges::find_if_not(copies_, &Copy::fill);
  if (unreadable == copies_.end()) return true;
  let_go();
  os::log(
      "fork refused: part of arena \"%s\" is unreadable, and not by libc's mprotect. Make it "
      "readable before the fork, or take such memory from mmap.",
      unreadable->arena.choice->settings.name.c_str());
  return false;
}

// False if the threads had gone on already.
bool Pause::let_go() {
  HUGESLAB_ASSERT(state_ == State::kCopied);
  state_ = State::kEnded;
  const int64_t own_ns = os::now_ns() - copy_since_ns_;
  const bool held_throughout = !threaded_ || hold_.end();
  for (const Copy& copy : copies_) {
    auto& longest = copy.arena.longest_fork_pause_ns;
    longest = std::max<uint64_t>(longest, std::max(own_ns, hold_.longest_ns()));
  }
  return held_throughout;
}

bool Pause::begin(int64_t patience_ns) {
  if (!threaded_) return hold_and_copy();
  void* const page =
      mmap(nullptr, sizeof *verdict_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) {
    os::log("fork refused: can't map a page: %s. Raise RLIMIT_AS.", std::strerror(errno));
    return false;
  }
  verdict_ = new (page) std::atomic(Verdict::kOpen);
  if (!hold_and_copy()) return false;
  hold_.limit_to(patience_ns);
  return true;
}

// A child that finds the hold in force is whole: a lapse is a store, which would be in the kernel's
// snapshot if any thread had run before that was complete. But the hold may lapse after the clone,
// and its parent can't tell. Then the first of the two to give a verdict decides.
bool Pause::end(bool in_child) {
  const bool held_throughout = let_go();
  if (!threaded_ || (held_throughout && !in_child)) return true;
  if (!held_throughout && in_child) return false;
  const Verdict own = in_child ? Verdict::kValid : Verdict::kVoid;
  Verdict earlier = Verdict::kOpen;
  return (verdict_->compare_exchange_strong(earlier, own) ? own : earlier) == Verdict::kValid;
}

}  // namespace hugeslab::fork
