// From withhold() to the clone, and in the child throughout, there is no heap to touch. So these
// are bare system calls: another library may have wrapped libc's with code that allocates.
#include "fork/handover.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sysexits.h>

#include <csignal>

#include "fork/grant.hpp"
#include "os/clock.hpp"
#include "os/file.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"

namespace hugeslab::fork {
namespace {

// A handover needs a table of descriptors on each side, the pidfd's argument, and a parent that
// runs while the child copies.
constexpr long kNotWithHandover = CLONE_FILES | CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_VFORK;

// How long a child may hold the parent's pages without copying one.
constexpr timespec kPatience = {.tv_sec = 3, .tv_nsec = 0};

// A fork waits for the copy of the one before, in naps that add up to two minutes at most.
constexpr int64_t kWaitNs = 200'000;
constexpr long kMaxWaits = 600'000;

// Kills this process unless it is fed in time. The kernel does that to a stopped process too, and
// its death closes the userfaultfd, which frees the parent.
class Watchdog {
 public:
  Watchdog() {
    sigevent event = {};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer_);
  }
  Watchdog(const Watchdog&) = delete;
  ~Watchdog() {
    if (timer_ >= 0) syscall(SYS_timer_delete, timer_);
  }

  // Sets it going, or with no time, stops it. False if there is no timer.
  bool feed(timespec time = kPatience) const {
    const itimerspec once = {.it_interval = {}, .it_value = time};
    return timer_ >= 0 && syscall(SYS_timer_settime, timer_, 0, &once, nullptr) == 0;
  }

 private:
  int timer_ = -1;
};

// Keeps new descriptors off the numbers of closed standard streams. A daemon may still write to
// those, and a log line would pass for the child's word that it is through.
class StreamsTaken {
 public:
  StreamsTaken() {
    for (os::Fd& filler : fillers_) {
      filler = os::Fd(::open("/", O_PATH | O_CLOEXEC));  // reads and writes still give EBADF
      if (filler.get() < STDERR_FILENO) continue;
      if (filler.get() > STDERR_FILENO) filler = {};
      break;
    }
  }

 private:
  os::Fd fillers_[3];
};

void close_end(int& end) {
  if (end >= 0) syscall(SYS_close, std::exchange(end, -1));
}

// Waits until one of them can be read or has hung up, and returns the first such. -1 if none does.
template <class... Fds>
int first_ready(timespec* time_left, Fds... fds) {
  pollfd polled[] = {{.fd = fds, .events = POLLIN, .revents = 0}...};
  TEMP_FAILURE_RETRY(syscall(SYS_ppoll, polled, sizeof...(fds), time_left, nullptr, 0));
  for (const pollfd& each : polled) {
    if (each.revents != 0) return each.fd;
  }
  return -1;
}

void skip_byte(int socket) {
  char byte = 0;
  syscall(SYS_read, socket, &byte, 1);
}

}  // namespace

Handover::~Handover() {
  for (int& end : pipe_) close_end(end);
  for (int& end : sockets_) close_end(end);
  close_end(pidfd_);
  if (!pages_.empty()) munmap(pages_.data(), pages_.size_bytes());
}

bool Handover::prepare(long clone_flags) {
  HUGESLAB_ASSERT(state_ == State::kNew);
  const auto has_view = [](const Copy& copy) { return copy.view != nullptr; };
  if ((clone_flags & kNotWithHandover) != 0 || !std::ranges::all_of(copies_, has_view))
    return false;
  try {
    get_resources();
  } catch (const Error& error) {
    say_once_that_forks_pause(copies_[0].arena, error.what());
    return false;
  }
  state_ = State::kReady;
  return true;
}

bool Handover::open_faults() {
  const StreamsTaken taken;
  return (pipe_[0] >= 0 || pipe2(pipe_, O_CLOEXEC) == 0) && faults_.open(granted_device());
}

// What can fail for want of them is done here, before any page is withheld.
void Handover::get_resources() {
  if (!open_faults()) {
    for (const Copy& copy : copies_) renew_grant(copy.arena);
    if (!open_faults()) {
      if (errno == EMFILE) throw_errno("can't open a userfaultfd (raise ulimit -n)");
      throw Error(lack_of_userfaultfd(copies_[0].arena));
    }
  }
  size_t count = 0;
  for (const Copy& copy : copies_) count += copy.bytes() / kHugePage;
  // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): no arena is empty
  void* const table = mmap(nullptr, count * sizeof(Page), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (table == MAP_FAILED) throw_errno("can't map a table of the arena's pages");
  pages_ = {static_cast<Page*>(table), count};
  if (const StreamsTaken taken;
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets_) != 0 ||
      !faults_.send(sockets_[1])) {
    throw_errno("can't make a socket to the child (raise ulimit -n)");
  }
  if (const Watchdog trial; !trial.feed({})) {
    throw_errno(
        "can't make the timer that keeps a stopped child from stalling this process (raise "
        "RLIMIT_SIGPENDING, and allow timer_create)");
  }
}

// A thread that makes a priority mutex waits until the clone is over. The mutex's first write then
// waits for its page, and no later fork takes that away again.
std::optional<pid_t> Handover::fork(const os::ForkCall& call) {
  HUGESLAB_ASSERT(state_ == State::kReady);
  using enum Guard::Pages;
  const auto pinned = std::ranges::find_if_not(copies_, [](const Copy& copy) {
    Guard::Pages expected = kFree;
    return guard_of(copy.arena).pages.compare_exchange_strong(expected, kBeingWithheld);
  });
  const auto pid = pinned == copies_.end() ? withhold_and_clone(call) : std::nullopt;
  for (const Copy& copy : std::span(copies_.begin(), pinned)) guard_of(copy.arena).pages = kFree;
  state_ = State::kOver;
  if (pinned == copies_.end()) return pid;
  say_once_that_forks_pause(pinned->arena,
                            "it has a PTHREAD_PRIO_INHERIT mutex, whose page can't be withheld. "
                            "Keep such mutexes in static or mmap memory.");
  return std::nullopt;
}

std::optional<pid_t> Handover::withhold_and_clone(const os::ForkCall& call) {
  state_ = State::kWithheld;
  const bool withheld = withhold();
  const pid_t pid = withheld ? call(&pidfd_) : -errno;
  if (pid == 0) {
    copy_all();
    return 0;
  }
  if (pid > 0) {
    leave_pages_to(pid);
    return pid;
  }
  pidfd_ = -1;  // a clone that fails may have written a number that it never opened
  let_go();
  for_each_part([](const Copy&, const Copy::Part& part) {
    os::populate(part.range.data(), part.range.size());
  });
  if (withheld && pid != -EMFILE && pid != -ENFILE) return pid;
  say_once_that_forks_pause(
      copies_[0].arena, withheld ? "no descriptor is left for the child. Raise ulimit -n."
                                 : "another userfaultfd has its pages. Keep that off the heap.");
  return std::nullopt;
}

// Every part is watched before any is withheld. A withheld page would otherwise come back by an
// ordinary fault, and threads would be stalled while this one waits for an earlier child.
bool Handover::withhold() {
  bool done = true;
  for_each_part([&](const Copy&, const Copy::Part& part) {
    for (long waits = 0; done && !faults_.watch(part.range); ++waits) {
      done = errno == EBUSY && waits < kMaxWaits;
      if (done) os::nap(kWaitNs);
    }
    if (done) ++watched_parts_;
  });
  for_each_part([&](const Copy&, const Copy::Part& part) {
    done = done && os::Userfault::withhold(part.range);
  });
  return done;
}

// Closing is not enough: a process that another thread spawned may have the descriptor until exec.
// Only our own parts, since older kernels would unregister an earlier child's just as well.
void Handover::let_go() {
  size_t index = 0;
  for_each_part([&](const Copy&, const Copy::Part& part) {
    if (index++ < watched_parts_) faults_.unwatch(part.range);
  });
  faults_.close();
}

// Leaves the pages to the child once that is safe, and otherwise takes them back. Nothing here may
// touch the heap before then: while the spare exists, the child's death does not free this thread.
void Handover::leave_pages_to(pid_t child) {
  HUGESLAB_ASSERT(state_ == State::kWithheld);
  faults_.close();
  close_end(pipe_[1]);
  // The caller may stop the child as soon as fork() returns, so its watchdog must be set by then.
  timespec left = kPatience;
  int ready = first_ready(&left, pidfd_, sockets_[1]);
  if (ready == sockets_[1]) {
    skip_byte(sockets_[1]);
    ready = await_sole_holder();
  }
  const bool killed = ready < 0 && syscall(SYS_pidfd_send_signal, pidfd_, SIGKILL, nullptr, 0) == 0;
  // A child that may go on copying must keep the pages, even if a sandbox has denied the kill.
  if (ready == pipe_[0] || (ready < 0 && !killed))
    return skip_byte(sockets_[0]);  // drops the spare

  close_end(pipe_[0]);  // room for the spare, should other threads have filled the table
  faults_.receive(sockets_[0]);
  let_go();
  if (!killed) return;
  os::log(
      "killed child %d, which did not run for %ld s after the fork while this process was "
      "waiting for it to copy the heap.",
      child, kPatience.tv_sec);
}

// After fork() returns, only the child's death can free the parent of a child that fails, so its
// descriptor must be the last. But a process that another thread spawned meanwhile has one too, and
// shares our memory: if its execve waits for a page and the child dies, it waits for itself.
//
// The pipe hangs up once all such processes have called exec or exited. The child may be through or
// dead before that, and its watchdog sees to it that it will be one or the other.
int Handover::await_sole_holder() { return first_ready(nullptr, pipe_[0], sockets_[1], pidfd_); }

void Handover::copy_all() {
  HUGESLAB_ASSERT(state_ == State::kWithheld);
  const Watchdog watchdog;
  if (!watchdog.feed()) {  // another process has taken the timer that prepare() found
    os::log("the child of a fork has no heap: timer_create failed. Raise RLIMIT_SIGPENDING.");
    syscall(SYS_exit_group, EX_OSERR);
  }
  syscall(SYS_write, sockets_[0], "", 1);
  close_end(pipe_[1]);
  list_pages();
  for (Page& page : pages_) {
    // The parent's threads come first. Each page is wanted once at most, so this ends.
    while (Page* const wanted = page_at(faults_.next_fault())) {
      hand_back(*wanted);
      watchdog.feed();
    }
    hand_back(page);
    watchdog.feed();
  }
  let_go();
  syscall(SYS_write, sockets_[0], "", 1);
}

// Reads the free maps before any page goes back: after that they are the parent's again.
void Handover::list_pages() {
  for (const Copy& copy : copies_) syscall(SYS_mprotect, copy.view, copy.bytes(), PROT_READ);
  Page* next = pages_.data();
  for_each_part([&](const Copy& copy, const Copy::Part& part) {
    for (uint32_t index = 0; index < part.range.size() / kHugePage; ++index) {
      *next++ = {&copy, &part, index, Copy::free_slabs(part, copy.view + part.offset, index),
                 false};
    }
  });
}

Handover::Page* Handover::page_at(uintptr_t address) const {
  Page* found = nullptr;
  Page* first = pages_.data();
  for_each_part([&](const Copy&, const Copy::Part& part) {
    const size_t offset = address - reinterpret_cast<uintptr_t>(part.range.data());
    if (offset < part.range.size()) found = first + offset / kHugePage;
    first += part.range.size() / kHugePage;
  });
  return found;
}

// Several threads may have asked for one page. The first answer woke them all.
void Handover::hand_back(Page& page) const {
  if (std::exchange(page.handed_back, true)) return;
  const Copy::Part& part = *page.part;
  page.copy->fill_page(part, page.copy->view + part.offset, page.index, page.free_slabs);
  faults_.hand_back(part.range.subspan(page.index * kHugePage, kHugePage));
}

// Not by the turn, whose holder may be waiting for a lock of glibc's that this thread has.
void note_priority_mutex(const void* address) {
  using enum Guard::Pages;
  const Arena* const arena = process::pool_arena_of(address);
  for (Guard::Pages was = kFree; arena != nullptr; was = kFree) {
    if (guard_of(*arena).pages.compare_exchange_strong(was, kPinned) || was == kPinned) return;
    os::nap(kWaitNs);
  }
}

}  // namespace hugeslab::fork
