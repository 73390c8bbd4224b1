#include "threads/hold.hpp"

#include <linux/futex.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <climits>

#include "heap/layout.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/signals.hpp"
#include "threads/interruption.hpp"
#include "threads/sharing.hpp"

namespace hugeslab::threads {

struct Hold::Thread {
  enum class State : uint8_t { kFound, kSignalled, kStill };

  int name;
  pid_t id;
  State state;
  bool blocks;  // our signal, when it was last looked at
  bool has_one_pending;
  bool is_harmless;  // it has ended, or is the hold's owner
  const void* stack;
  const void* control_block;
  std::atomic<uint32_t> held_in;  // an era, from its handler; publishes those two
};

namespace {

using State = Hold::Thread::State;
using Kind = os::ThreadStatus::Kind;

constexpr size_t kMaxThreads = 65536;
constexpr os::SignalMask kHoldMask = os::mask_of(kHoldSignal);

// That of a timer's signals, which alone don't outlive an execve(). The new program would die of
// one.
constexpr int kHoldCode = SI_TIMER;

// A thread that blocks the signal may be waiting for one that is held. So a try that takes too long
// lets all go, and the next has twice the time. They add up to 6 s.
constexpr int64_t kFirstTryNs = 50'000'000;
constexpr int kTries = 7;
constexpr int64_t kLookAgainNs = 20'000;
constexpr int64_t kWatchNs = 200'000;

// What the handlers share with the owner. A signal can arrive long after the hold that sent it, so
// this is never taken down.
struct Gate {
  // Whoever ends an era has let the threads go.
  bool end(uint32_t held_era) {
    if (!era.compare_exchange_strong(held_era, held_era + 1)) return false;
    syscall(SYS_futex, &era, FUTEX_WAKE_PRIVATE, INT_MAX);
    return true;
  }

  // The first to come watches the clock. The others must have no time-out: one that left by it
  // could get its wake-up later, in a sigtimedwait(), which would fail.
  void wait(uint32_t held_era) {
    const bool watches = watched_era.exchange(held_era) != held_era;
    while (era == held_era) {
      if (!watches) {
        syscall(SYS_futex, &era, FUTEX_WAIT_PRIVATE, held_era, nullptr);
      } else if (os::now_ns() > lapses_at_ns) {
        end(held_era);
      } else {
        os::nap(kWatchNs);
      }
    }
  }

  std::atomic<uint32_t> era;  // odd while threads are held
  std::atomic<uint32_t> watched_era;
  std::atomic<int64_t> lapses_at_ns;
  // Linux prefers the first thread for a signal to the process, and for SIGCHLD the child's maker.
  std::atomic<os::SignalMask> for_first_thread, for_owner;
  Hold::Thread* threads;
  os::SignalAction glibcs;
};
constinit Gate gate = {};

os::SignalMask for_first_thread() {
  return gettid() == getpid() ? 0 : gate.for_first_thread.load();
}

// The value of our signals.
struct Ticket {
  uint32_t era;
  uint32_t index;
};

void on_signal(int number, siginfo_t* info, void* context) {
  if (info->si_code != kHoldCode) return gate.glibcs.handler(number, info, context);
  const int saved_errno = errno;
  if (const auto [era, index] = std::bit_cast<Ticket>(info->si_value);
      era == gate.era && index < kMaxThreads) {
    gate.threads[index].stack = __builtin_frame_address(0);
    gate.threads[index].control_block = &errno;
    gate.threads[index].held_in = era;
    gate.wait(era);
  }
  note_interruption(*static_cast<ucontext_t*>(context), gate.for_owner | for_first_thread());
  errno = saved_errno;
}

// glibc has set its handler before it started a thread. Ours takes over its way back to the kernel.
bool install_handler(os::SignalMask mask) {
  os::SignalAction action = os::SignalAction::of(kHoldSignal);
  if (!action.has_handler()) {
    errno = ENOSYS;
    return false;
  }
  if (action.handler != on_signal) gate.glibcs = action;
  action.handler = on_signal;
  action.flags |= SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  action.mask = mask;
  return action.set(kHoldSignal);
}

bool map_table() {
  if (gate.threads != nullptr) return true;
  const long table = syscall(SYS_mmap, nullptr, kMaxThreads * sizeof(Hold::Thread),
                             PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
  if (table != -1) gate.threads = reinterpret_cast<Hold::Thread*>(table);
  return table != -1;
}

// Its signal is pending, so its next instruction is the handler's. An fsync() may take seconds.
// But the parent of a vfork sleeps like that too, while its child runs on our memory.
bool is_as_good_as_held(const Hold::Thread& thread, Kind kind) {
  return kind == Kind::kUninterruptible && thread.state == State::kSignalled &&
         thread.has_one_pending && !thread.blocks && !is_memory_shared();
}

void update(Hold::Thread& thread, const os::ThreadStatus& status) {
  thread.id = status.id;
  thread.blocks = (status.blocked & kHoldMask) != 0;
  thread.has_one_pending = (status.pending & kHoldMask) != 0;
  thread.is_harmless = status.kind == Kind::kEnded || status.id == gettid();
  if (thread.is_harmless || status.kind == Kind::kWorker ||
      is_as_good_as_held(thread, status.kind)) {
    thread.state = State::kStill;
  }
}

}  // namespace

bool Hold::begin(const sigset_t& owner_blocks) {
  HUGESLAB_ASSERT(era_ == 0 && gate.era % 2 == 0);
  owner_blocks_ = os::mask_of(owner_blocks);
  gate.for_owner = ~owner_blocks_ & os::mask_of(SIGCHLD);
  os::ThreadList list;
  Outcome outcome = list && map_table() ? Outcome::kNotYet : Outcome::kFailed;
  for (int tries = 0; outcome == Outcome::kNotYet && tries < kTries; ++tries) {
    if (tries != 0) os::nap(kFirstTryNs / 10 * tries);
    gate.lapses_at_ns = INT64_MAX;
    era_ = ++gate.era;
    outcome = try_for(list, kFirstTryNs << tries);
    if (outcome != Outcome::kDone) end();
  }
  if (outcome != Outcome::kDone) log_refusal(outcome);
  return outcome == Outcome::kDone;
}

// A thread may start another before it stops, so it is over only when all that are known are still
// and the list has no other.
Hold::Outcome Hold::try_for(os::ThreadList& list, int64_t patience_ns) {
  const os::SignalMask mask = os::all_that_may_be_handled();
  if (!install_handler(mask)) return Outcome::kFailed;
  threads_ = {gate.threads, 0};
  const int64_t start = os::now_ns();

  Outcome outcome = Outcome::kNotYet;
  while ((outcome = find_new(list)) == Outcome::kNotYet) {
    // Those that block the signal go first, so that the others are seldom kept waiting for them.
    if (wait_for(list, Whom::kBlockers, start + patience_ns / 4 * 3) == Outcome::kFailed) {
      return Outcome::kFailed;
    }
    outcome = wait_for(list, Whom::kAll, start + patience_ns);
    if (outcome != Outcome::kDone) return outcome;
    if (os::now_ns() > start + 2 * patience_ns) return Outcome::kNotYet;  // the list won't settle
  }
  // A thread may have set a handler, or made a lodger, just before it stopped.
  const bool is_stale = mask != os::all_that_may_be_handled() || has_lodger();
  return outcome == Outcome::kDone && is_stale ? Outcome::kNotYet : outcome;
}

Hold::Outcome Hold::wait_for(const os::ThreadList& list, Whom whom, int64_t until_ns) {
  constexpr int kRoundsPerLook = 4;  // most threads are held before anyone asks the kernel
  const int64_t start = os::now_ns();
  for (int round = 1;; ++round) {
    const Outcome outcome = press(list, whom, round % kRoundsPerLook == 0);
    const int64_t now = os::now_ns();
    if (outcome != Outcome::kNotYet || now > until_ns) return outcome;
    os::nap(kLookAgainNs + (now - start) / 16);  // which lengthens the wait by a sixteenth at most
  }
}

// Done if the list is whole, and has no thread that is new.
Hold::Outcome Hold::find_new(os::ThreadList& list) {
  const size_t count = os::ThreadList::count();
  size_t listed = 0, place = 0;
  bool found = false;
  list.rewind();
  for (int name = 0; (name = list.next()) != 0; ++listed) {
    // The list keeps its order, and new threads come last.
    const auto known = std::ranges::find(threads_.subspan(place), name, &Thread::name);
    if (known != threads_.end()) {
      place = known - threads_.begin() + 1;
      continue;
    }
    const auto status = list.status(name);
    if (!status) return Outcome::kFailed;
    if (threads_.size() == kMaxThreads) {
      errno = E2BIG;
      return Outcome::kFailed;
    }
    threads_ = {gate.threads, threads_.size() + 1};
    place = threads_.size();
    Thread& thread = threads_.back();
    thread.name = name;
    thread.state = State::kFound;
    update(thread, *status);
    if (thread.id == getpid()) {
      gate.for_first_thread = thread.id == gettid() ? ~owner_blocks_
                              : thread.is_harmless  ? 0
                                                    : ~status->blocked;
    }
    found |= status->kind != Kind::kWorker;
  }
  const bool whole = listed == count && listed == os::ThreadList::count();
  return whole && !found ? Outcome::kDone : Outcome::kNotYet;
}

// Signals those that have not been, and with `look`, asks the kernel about those that are late.
Hold::Outcome Hold::press(const os::ThreadList& list, Whom whom, bool look) {
  Outcome outcome = Outcome::kDone;
  for (Thread& thread : threads_) {
    if (thread.held_in == era_) thread.state = State::kStill;
    if (thread.state == State::kStill || (whom == Whom::kBlockers && !thread.blocks)) continue;
    if (look) {
      const auto status = list.status(thread.name);
      if (!status) return Outcome::kFailed;
      update(thread, *status);
    }
    // Signals would pile up for a thread that never takes them.
    if (thread.state == State::kFound && !(thread.blocks && thread.has_one_pending)) signal(thread);
    if (thread.state != State::kStill) outcome = Outcome::kNotYet;
  }
  return outcome;
}

// It fails if the thread has ended, which a look will show, or while the queue of signals is full.
void Hold::signal(Thread& thread) {
  if (since_ns_ == 0) since_ns_ = os::now_ns();
  siginfo_t info = {};
  info.si_signo = kHoldSignal;
  info.si_code = kHoldCode;
  info.si_value =
      std::bit_cast<sigval>(Ticket{era_, static_cast<uint32_t>(&thread - gate.threads)});
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), thread.id, kHoldSignal, &info) == 0) {
    thread.state = State::kSignalled;
  }
}

bool Hold::writes_nowhere_that(bool (*is_there)(const void*)) const {
  return std::ranges::all_of(threads_, [&](const Thread& thread) {
    return thread.is_harmless ||
           (thread.held_in == era_ && !is_there(thread.stack) && !is_there(thread.control_block));
  });
}

void Hold::limit_to(int64_t ns) const {
  HUGESLAB_ASSERT(era_ == gate.era && era_ % 2 == 1);
  gate.lapses_at_ns = os::now_ns() + ns;
}

bool Hold::end() {
  HUGESLAB_ASSERT(era_ % 2 == 1);
  const int64_t since_ns = std::exchange(since_ns_, 0);
  const int64_t until_ns = std::min(os::now_ns(), gate.lapses_at_ns.load());
  if (since_ns != 0) longest_ns_ = std::max(longest_ns_, until_ns - since_ns);
  const bool was_in_force = gate.end(std::exchange(era_, 0));
  leave_to_others(for_first_thread() & ~owner_blocks_);
  return was_in_force;
}

void Hold::log_refusal(Outcome outcome) const {
  if (has_lodger()) return os::log("%s: %s", refusal_, kLodgerInTheWay);
  const auto late = std::ranges::find_if(
      threads_, [](const Thread& thread) { return thread.state != State::kStill; });
  if (outcome == Outcome::kFailed || late == threads_.end()) {
    return os::log(
        "%s: can't list this process's threads, to hold them still: %s. That needs "
        "/proc, two free descriptors and at most %zu threads. Or set backing = \"thp\".",
        refusal_, std::strerror(outcome == Outcome::kFailed ? errno : ETIMEDOUT), kMaxThreads);
  }
  os::log("%s: thread %d could not be held still in 6 s. %s Or set backing = \"thp\".", refusal_,
          late->id,
          late->blocks ? "It has blocked signal 33, which is glibc's. Use pthread_sigmask."
          : late->state == State::kFound
              ? "It can't be sent a signal. Raise RLIMIT_SIGPENDING, and allow rt_tgsigqueueinfo."
              : "It is stopped, starved, or waiting for a child of vfork. Let it run.");
}

}  // namespace hugeslab::threads
