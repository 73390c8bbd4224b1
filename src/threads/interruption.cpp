#include "threads/interruption.hpp"

#include <fcntl.h>
#include <linux/futex.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "os/arch.hpp"
#include "os/clock.hpp"

namespace hugeslab::threads {

constinit thread_local Interruption interruption;

namespace {

// Whether a handler without SA_RESTART ends this call. The kernel repeats some others regardless.
bool may_be_ended(const os::arch::InterruptedCall& call) {
  static constexpr long kCalls[] = {
      SYS_read,     SYS_readv,        SYS_write,           SYS_writev,   SYS_recvfrom, SYS_recvmsg,
      SYS_recvmmsg, SYS_sendto,       SYS_sendmsg,         SYS_sendmmsg, SYS_sendfile, SYS_splice,
      SYS_accept,   SYS_accept4,      SYS_connect,         SYS_wait4,    SYS_waitid,   SYS_flock,
      SYS_openat,   SYS_mq_timedsend, SYS_mq_timedreceive, SYS_ioctl};
  if (call.number() == SYS_fcntl) {
    return call.second_argument() == F_SETLKW || call.second_argument() == F_OFD_SETLKW;
  }
  if (call.number() != SYS_futex) return std::ranges::count(kCalls, call.number()) != 0;
  const int operation = static_cast<int>(call.second_argument()) & FUTEX_CMD_MASK;
  return operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET;
}

os::SignalMask pending_signals() {
  os::SignalMask pending = 0;
  syscall(SYS_rt_sigpending, &pending, sizeof pending);
  return pending & ~os::mask_of(kHoldSignal);
}

// Whether a handler that has none of these flags will run on this thread next. A signal that was
// sent to the process is pending for all threads, so this one first makes it its own.
bool claim_signal(os::SignalMask among, unsigned long flags) {
  os::SignalMask pending = pending_signals() & among, wanted = 0;
  for (; pending != 0; pending &= pending - 1) {
    const int signal = std::countr_zero(pending) + 1;
    const auto action = os::SignalAction::of(signal);
    if (action.has_handler() && (action.flags & flags) == 0) wanted |= os::mask_of(signal);
  }
  if (wanted == 0) return false;
  // Real-time signals queue, and would lose their order.
  if (wanted >= os::mask_of(kHoldSignal)) return true;
  siginfo_t info;
  const timespec at_once = {};
  const long signal = syscall(SYS_rt_sigtimedwait, &wanted, &info, &at_once, sizeof wanted);
  return signal > 0 && syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, &info) == 0;
}

}  // namespace

// 20 ms in all, which a signal that was sent to this very thread has to sit out.
bool leave_to_others(os::SignalMask signals) {
  for (int64_t ns = 20'000; (pending_signals() & signals) != 0; ns *= 2) {
    if (ns > 20'000'000) return false;
    os::nap(ns);
  }
  return true;
}

void note_interruption(ucontext_t& context, os::SignalMask others) {
  const os::SignalMask open = ~os::mask_of(context.uc_sigmask);
  const os::SignalMask own = leave_to_others(open & others) ? open & ~others : open;
  const os::arch::InterruptedCall call = {context};
  if (call.has_returned()) {
    if (claim_signal(own, 0)) {
      interruption = {};
    } else {
      interruption = {interruption.ended || call.result() == -EINTR, call.result()};
    }
  } else if (call.will_restart() && may_be_ended(call) && claim_signal(own, SA_RESTART)) {
    call.end_with(-EINTR);
  }
}

}  // namespace hugeslab::threads
