// libc's sleeps, polls, and waits for signals, semaphores and messages: see resume.hpp.
#undef _FORTIFY_SOURCE  // it defines some of them inline

#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/msg.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/uio.h>
#include <threads.h>

#include "api/resume.hpp"
#include "os/signals.hpp"
#include "process/arenas.hpp"

extern "C" {
int __poll(pollfd* fds, nfds_t count, int ms);
int __select(int count, fd_set* reads, fd_set* writes, fd_set* errors, timeval* time);
int epoll_pwait2(int, epoll_event*, int, const timespec*, const sigset_t*);  // since glibc 2.35
}

using namespace hugeslab;
using namespace hugeslab::api;

namespace {

constexpr long kMaskBytes = sizeof(os::SignalMask);
constexpr os::SignalMask kHoldMask = os::mask_of(threads::kHoldSignal);

int bare_clock_nanosleep(clockid_t clock, int flags, const timespec* time, timespec* left) {
  return cancellable_call(SYS_clock_nanosleep, clock, flags, time, left) == 0 ? 0 : errno;
}

int bare_nanosleep(const timespec* time, timespec* left) {
  return static_cast<int>(cancellable_call(SYS_clock_nanosleep, CLOCK_REALTIME, 0, time, left));
}

int bare_pselect(int count, fd_set* reads, fd_set* writes, fd_set* errors, const timespec* time,
                 const sigset_t* mask) {
  const iovec sized_mask = {const_cast<sigset_t*>(mask), kMaskBytes};
  return static_cast<int>(
      cancellable_call(SYS_pselect6, count, reads, writes, errors, time, &sized_mask));
}

// No cancellation point.
int bare_semtimedop(int id, sembuf* steps, size_t count, const timespec* time) {
  return static_cast<int>(syscall(SYS_semtimedop, id, steps, count, time));
}

int bare_sem_timedwait(sem_t* semaphore, const timespec* until) {
  return sem_clockwait(semaphore, CLOCK_REALTIME, until);
}

constinit os::Next next_clock_nanosleep("clock_nanosleep", bare_clock_nanosleep);
constinit os::Next next_nanosleep("nanosleep", bare_nanosleep);
constinit os::Next next_poll(
    "poll", +[](pollfd* fds, nfds_t count, int ms) { return __poll(fds, count, ms); });
constinit os::Next next_ppoll("ppoll", system_call_for<SYS_ppoll, kMaskBytes>(ppoll));
constinit os::Next next_select("select", __select);
constinit os::Next next_pselect("pselect", bare_pselect);
constinit os::Next next_epoll_wait("epoll_wait", system_call_for<SYS_epoll_pwait>(epoll_wait));
constinit os::Next next_epoll_pwait("epoll_pwait",
                                    system_call_for<SYS_epoll_pwait, kMaskBytes>(epoll_pwait));
constinit os::Next next_epoll_pwait2("epoll_pwait2",
                                     system_call_for<SYS_epoll_pwait2, kMaskBytes>(epoll_pwait2));
constinit os::Next next_pause("pause", system_call_for<SYS_ppoll>(pause));
constinit os::Next next_sigsuspend("sigsuspend",
                                   system_call_for<SYS_rt_sigsuspend, kMaskBytes>(sigsuspend));
constinit os::Next next_sigtimedwait(
    "sigtimedwait", system_call_for<SYS_rt_sigtimedwait, kMaskBytes>(sigtimedwait));
constinit os::Next next_sem_timedwait("sem_timedwait", bare_sem_timedwait);
constinit os::Next next_semtimedop("semtimedop", bare_semtimedop);
constinit os::Next next_msgrcv("msgrcv", system_call_for<SYS_msgrcv>(msgrcv));
constinit os::Next next_msgsnd("msgsnd", system_call_for<SYS_msgsnd>(msgsnd));

[[gnu::constructor]] void look_up_early() {
  os::look_up(next_clock_nanosleep, next_nanosleep, next_poll, next_ppoll, next_select,
              next_pselect, next_epoll_wait, next_epoll_pwait, next_epoll_pwait2, next_pause,
              next_sigsuspend, next_sigtimedwait, next_sem_timedwait, next_semtimedop, next_msgrcv,
              next_msgsnd);
}

// Only memset() can put the hold's signal in a set, but libc passes such a set on as it is.
sigset_t without_holds(const sigset_t& set) { return os::set_of(os::mask_of(set) & ~kHoldMask); }

// A call that takes a mask promises that no signal slips by it. But a hold that came just as a
// handler returned would take the EINTR for its own. So holds come only within the call, and
// what the mask blocks stays blocked between its repeats.
template <class Wait>
int with_mask(const sigset_t* mask, Wait wait) {
  if (mask == nullptr) return wait(nullptr);
  const sigset_t during = without_holds(*mask);
  if (!process::has_pool_pages()) return wait(&during);
  const os::SignalMask before = os::change_mask(SIG_BLOCK, kHoldMask | os::mask_of(during));
  const int result = wait(&during);
  os::change_mask(SIG_SETMASK, before);
  return result;
}

template <class Time, class Call>
int resumed_with_mask(const sigset_t* mask, Time time, Call call) {
  return with_mask(mask, [&](const sigset_t* during) {
    return resumed_for(time, [&](Time left) { return call(left, during); });
  });
}

// `rest` is written only if a signal of the program's ends the sleep.
template <class Call>
int sleep_on(clockid_t clock, const timespec* time, timespec* rest, Call call) {
  timespec unslept = {};
  const int result =
      resumed_for(time, [&](const timespec* left) { return call(left, &unslept); }, clock);
  if (result != 0 && errno == EINTR && rest != nullptr) *rest = unslept;
  return result;
}

int sleep_for(const timespec* time, timespec* rest) {
  return sleep_on(CLOCK_MONOTONIC, time, rest, next_nanosleep.get());
}

int wait_for_signal(const sigset_t* set, siginfo_t* info, const timespec* time) {
  const sigset_t wanted = without_holds(*set);
  return resumed_for(
      time, [&](const timespec* left) { return next_sigtimedwait.get()(&wanted, info, left); });
}

}  // namespace

HUGESLAB_WRAPPER int clock_nanosleep(clockid_t clock, int flags, const timespec* time,
                                     timespec* rest) {
  const int saved_errno = errno;
  const auto call = [&](const timespec* left, timespec* unslept) {
    errno = next_clock_nanosleep.get()(clock, flags, left, unslept);
    return errno == 0 ? 0 : -1;
  };
  if ((flags & TIMER_ABSTIME) != 0) {
    resumed([&] { return call(time, nullptr); });
  } else {
    sleep_on(clock == CLOCK_REALTIME ? CLOCK_MONOTONIC : clock, time, rest, call);
  }
  return std::exchange(errno, saved_errno);
}

HUGESLAB_WRAPPER int nanosleep(const timespec* time, timespec* rest) {
  return sleep_for(time, rest);
}

HUGESLAB_WRAPPER int usleep(useconds_t us) {
  const timespec time = {us / 1'000'000, us % 1'000'000 * 1000L};
  return sleep_for(&time, nullptr);
}

HUGESLAB_WRAPPER unsigned sleep(unsigned seconds) {
  timespec time = {seconds, 0};
  return sleep_for(&time, &time) == 0 ? 0 : time.tv_sec;
}

HUGESLAB_WRAPPER int thrd_sleep(const timespec* time, timespec* rest) {
  const int error = clock_nanosleep(CLOCK_REALTIME, 0, time, rest);
  return error == 0 ? 0 : error == EINTR ? -1 : -2;
}

HUGESLAB_WRAPPER int poll(pollfd* fds, nfds_t count, int ms) {
  return resumed_for(ms, [&](int left) { return next_poll.get()(fds, count, left); });
}

HUGESLAB_WRAPPER int ppoll(pollfd* fds, nfds_t count, const timespec* time, const sigset_t* mask) {
  return resumed_with_mask(mask, time, [&](const timespec* left, const sigset_t* during) {
    return next_ppoll.get()(fds, count, left, during);
  });
}

HUGESLAB_WRAPPER int __poll_chk(pollfd* fds, nfds_t count, int ms, size_t room) {
  if (room / sizeof *fds < count) __chk_fail();
  return poll(fds, count, ms);
}

HUGESLAB_WRAPPER int __ppoll_chk(pollfd* fds, nfds_t count, const timespec* time,
                                 const sigset_t* mask, size_t room) {
  if (room / sizeof *fds < count) __chk_fail();
  return ppoll(fds, count, time, mask);
}

// The kernel counts `time` down too, but not while the thread is held.
HUGESLAB_WRAPPER int select(int count, fd_set* reads, fd_set* writes, fd_set* errors,
                            timeval* time) {
  const auto call = [&] { return next_select.get()(count, reads, writes, errors, time); };
  if (time == nullptr) return resumed(call);
  const Stopwatch watch;
  const timeval span = *time;
  return resumed(call, [&] {
    const timespec left = watch.left_of(
        timespec{span.tv_sec + span.tv_usec / 1'000'000, span.tv_usec % 1'000'000 * 1000});
    *time = {left.tv_sec, (left.tv_nsec + 999) / 1000};
  });
}

HUGESLAB_WRAPPER int pselect(int count, fd_set* reads, fd_set* writes, fd_set* errors,
                             const timespec* time, const sigset_t* mask) {
  return resumed_with_mask(mask, time, [&](const timespec* left, const sigset_t* during) {
    return next_pselect.get()(count, reads, writes, errors, left, during);
  });
}

HUGESLAB_WRAPPER int epoll_wait(int fd, epoll_event* events, int count, int ms) {
  return resumed_for(ms, [&](int left) { return next_epoll_wait.get()(fd, events, count, left); });
}

HUGESLAB_WRAPPER int epoll_pwait(int fd, epoll_event* events, int count, int ms,
                                 const sigset_t* mask) {
  return resumed_with_mask(mask, ms, [&](int left, const sigset_t* during) {
    return next_epoll_pwait.get()(fd, events, count, left, during);
  });
}

HUGESLAB_WRAPPER int epoll_pwait2(int fd, epoll_event* events, int count, const timespec* time,
                                  const sigset_t* mask) {
  return resumed_with_mask(mask, time, [&](const timespec* left, const sigset_t* during) {
    return next_epoll_pwait2.get()(fd, events, count, left, during);
  });
}

HUGESLAB_WRAPPER int pause() { return resumed(next_pause.get()); }

HUGESLAB_WRAPPER int sigsuspend(const sigset_t* mask) {
  return resumed_with_mask(
      mask, -1, [](int, const sigset_t* during) { return next_sigsuspend.get()(during); });
}

HUGESLAB_WRAPPER int sigtimedwait(const sigset_t* set, siginfo_t* info, const timespec* time) {
  return wait_for_signal(set, info, time);
}

HUGESLAB_WRAPPER int sigwaitinfo(const sigset_t* set, siginfo_t* info) {
  return wait_for_signal(set, info, nullptr);
}

HUGESLAB_WRAPPER int sigwait(const sigset_t* set, int* signal) {
  const long result = TEMP_FAILURE_RETRY(wait_for_signal(set, nullptr, nullptr));
  if (result < 0) return errno;
  *signal = static_cast<int>(result);
  return 0;
}

HUGESLAB_WRAPPER int sem_timedwait(sem_t* semaphore, const timespec* until) {
  return resumed([&] { return next_sem_timedwait.get()(semaphore, until); });
}

HUGESLAB_WRAPPER int semtimedop(int id, sembuf* steps, size_t count,
                                const timespec* time) noexcept {
  return resumed_for(
      time, [&](const timespec* left) { return next_semtimedop.get()(id, steps, count, left); });
}

HUGESLAB_WRAPPER int semop(int id, sembuf* steps, size_t count) noexcept {
  return semtimedop(id, steps, count, nullptr);
}

HUGESLAB_WRAPPER ssize_t msgrcv(int id, void* message, size_t size, long type, int flags) {
  return resumed([&] { return next_msgrcv.get()(id, message, size, type, flags); });
}

HUGESLAB_WRAPPER int msgsnd(int id, const void* message, size_t size, int flags) {
  return resumed([&] { return next_msgsnd.get()(id, message, size, flags); });
}
