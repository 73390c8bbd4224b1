#include "meter.hpp"

#include <linux/mount.h>
#include <linux/perf_event.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "os/error.hpp"

namespace hugeslab::bench {
namespace {

// Through a mount of our own that is attached nowhere, since many hosts leave tracefs unmounted.
std::optional<std::string> read_tracefs(const std::string& path) {
  const os::Fd context(syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC));
  if (!context || syscall(SYS_fsconfig, context.get(), FSCONFIG_CMD_CREATE, 0, 0, 0) != 0)
    return {};
  const os::Fd mount(syscall(SYS_fsmount, context.get(), FSMOUNT_CLOEXEC, 0));
  return os::read_file("/proc/self/fd/" + std::to_string(mount.get()) + "/" + path, 32);
}

os::Fd open_syscall_tracepoint() {
  static const auto id = read_tracefs("events/raw_syscalls/sys_enter/id");
  if (!id) return {};
  perf_event_attr event{};
  event.type = PERF_TYPE_TRACEPOINT;
  event.size = sizeof event;
  event.config = std::stoull(*id);
  return os::Fd(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

}  // namespace

Meter::Meter() : tracepoint_(open_syscall_tracepoint()) {
  own_syscalls_ = measure([] { return 0; }).syscalls;
}

uint64_t Meter::faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

uint64_t Meter::syscalls() const {
  uint64_t count = 0;
  if (tracepoint_ && read(tracepoint_.get(), &count, sizeof count) != sizeof count) {
    throw_errno("reading the count of system calls");
  }
  return count;
}

}  // namespace hugeslab::bench
