#include "fork/attempt.hpp"

#include <sys/single_threaded.h>
#include <sysexits.h>

#include "fork/grant.hpp"
#include "fork/turn.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "threads/sharing.hpp"

// The lock on glibc's list of streams, which is recursive.
extern "C" void _IO_list_lock();
extern "C" void _IO_list_unlock();
extern "C" void _IO_list_resetlock();

namespace hugeslab::fork {
namespace {

// From the copy to the end of the clone, where that is not trapped. Each void fork doubles it.
constexpr int64_t kFirstPatienceNs = 100'000'000;
constexpr int kMostDoublings = 8;

bool is_on_pool_pages(const void* address) { return process::pool_arena_of(address) != nullptr; }

// glibc knows only whether there ever was a second thread. A "no" stays true until the clone,
// since only this thread could start one.
bool has_other_threads() { return __libc_single_threaded == 0 && os::ThreadList::count() != 1; }

// The kernel writes the child's thread id and rseq fields there before the child's first step.
bool refuses_control_block() {
  if (!is_on_pool_pages(&errno)) return false;
  os::log(
      "fork refused: this thread was created on a stack from malloc, so its control block is in "
      "the heap. Take that stack from mmap, or fork on another thread.");
  return true;
}

// Without the trap, it would change between the copy and the clone.
bool refuses_stack() {
  if (!is_on_pool_pages(__builtin_frame_address(0))) return false;
  os::log(
      "fork refused: a stack in the heap needs Syscall User Dispatch, which is not available "
      "here. Take that stack from mmap, or use posix_spawn.");
  return true;
}

// Most are about to call exec.
void await_lodgers() {
  for (const int64_t until = os::now_ns() + 1'000'000'000; threads::has_lodger(); os::nap(kNapNs)) {
    if (os::now_ns() > until) throw Error(threads::kLodgerInTheWay);
  }
}

[[noreturn]] void give_up(const char* reason) {
  os::log("the child of a fork has no heap: %s", reason);
  _exit(EX_OSERR);
}

}  // namespace

Attempt* Attempt::current_;

Attempt::State Attempt::begin(const Terms& terms) {
  HUGESLAB_ASSERT(current_ == nullptr);
  // No destructor: another thread may exit during a fork.
  alignas(Attempt) static std::byte storage[sizeof(Attempt)];
  Attempt& attempt = *(current_ = new (storage) Attempt(terms));
  try {
    if (!refuses_control_block()) attempt.prepare();
  } catch (const std::exception& error) {
    os::log("fork refused: %s", error.what());
  }
  const auto at_clone = [](const os::ForkCall& call) { return current_->at_clone(call); };
  if (!os::set_fork_trap(at_clone, program_signals())) attempt.copy_ahead();
  return attempt.state_;
}

// All that allocates or takes long comes before any thread is kept waiting.
void Attempt::prepare() {
  for (Arena* arena : arenas()) {
    if (!arena->is_copied_by_forks()) continue;
    const config::Arena& settings = arena->choice->settings;
    if ((terms_.clone_flags & CLONE_FILES) != 0 && settings.children == config::Children::kLease) {
      throw Error(
          "a child that shares its parent's descriptors can't lease an instance of arena \"" +
          settings.name + "\". Drop CLONE_FILES, or set children = \"private\".");
    }
    new (&copies_[count_]) Copy(*arena);
    ++count_;
  }
  threaded_ = has_other_threads();
  pause_.prepare(copies(), threaded_);
  if (threaded_ && !handover_.emplace(copies()).prepare(terms_.clone_flags)) handover_.reset();
  if (!handover_) {
    await_lodgers();
    std::ranges::for_each(copies(), &Copy::fault_in);
  }
  state_ = State::kReady;
}

pid_t Attempt::at_clone(const os::ForkCall& call) {
  if (state_ == State::kRefused) return -ENOMEM;
  HUGESLAB_ASSERT(state_ == State::kReady);
  std::optional<pid_t> pid = handover_ ? handover_->fork(call) : std::nullopt;
  if (!pid) {
    handover_.reset();
    pid = pause_.fork(call);
  }
  state_ = !pid ? State::kRefused : *pid < 0 ? State::kFailed : State::kForked;
  if (pid == 0) install_copies();
  return pid.value_or(-ENOMEM);
}

// The child installs the copies when it first needs them.
void Attempt::copy_ahead() {
  untrapped_ = true;
  handover_.reset();
  os::set_child_trap(is_on_pool_pages, [] { current_->start_untrapped_child(); });
  if (state_ == State::kReady) state_ = begin_pause() ? State::kCopied : State::kRefused;
}

bool Attempt::begin_pause() {
  if (refuses_stack()) return false;
  // glibc takes this lock later, so no held thread may have it.
  if (terms_.locks_streams) wait_with_program_signals(_IO_list_lock);
  // Such a clone is a bare system call, which takes no lock and lasts as long as its child.
  const int64_t patience_ns = (terms_.clone_flags & CLONE_VFORK) != 0
                                  ? INT64_MAX / 2
                                  : kFirstPatienceNs
                                        << std::min(terms_.void_so_far, kMostDoublings);
  if (pause_.begin(patience_ns)) return true;
  if (terms_.locks_streams) _IO_list_unlock();
  return false;
}

void Attempt::start_untrapped_child() {
  if (state_ != State::kCopied || !pause_.end(true)) _exit(EX_OSERR);
  install_copies();
}

void Attempt::install_copies() {
  for (Copy& copy : copies()) {
    if (!copy.install()) give_up("mremap failed. Raise vm.max_map_count.");
    if (threaded_) copy.arena.heap.recover_after_fork();
  }
  try {
    std::ranges::for_each(copies(), &Copy::settle);  // which allocates
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  if (!process::has_pool_pages() && (terms_.clone_flags & CLONE_FILES) == 0) drop_grant();
}

Attempt::State Attempt::end(bool in_child) {
  Attempt& attempt = *current_;
  os::clear_fork_trap();
  if (attempt.untrapped_) attempt.end_untrapped(in_child);
  const State state = attempt.state_;
  if (state == State::kRefused) count_refusal();
  if (state == State::kForked) {
    for (const Copy& copy : attempt.copies()) copy.arena.fork_copies.add(1);
  }
  attempt.~Attempt();
  current_ = nullptr;
  return state;
}

void Attempt::end_untrapped(bool in_child) {
  if (os::clear_child_trap() && in_child) start_untrapped_child();
  if (state_ == State::kRefused) return;
  HUGESLAB_ASSERT(state_ == State::kCopied);
  state_ = in_child || pause_.end(false) ? State::kForked : State::kVoid;
  if (terms_.locks_streams && in_child) _IO_list_resetlock();
  if (terms_.locks_streams && !in_child) _IO_list_unlock();
}

bool is_doomed_to_crash() {
  const bool doomed = refuses_control_block() || (is_on_pool_pages(__builtin_frame_address(0)) &&
                                                  !os::can_trap_forks() && refuses_stack());
  if (doomed) count_refusal();
  return doomed;
}

void count_refusal() {
  for (Arena* arena : arenas()) {
    if (arena->is_copied_by_forks()) arena->refused_forks.add(1);
  }
}

}  // namespace hugeslab::fork
