#include "daemon/lessee.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace hugeslab::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto kExecTime = 2s;  // from the end of one program to the next one's request
// An older process is a server, not a wrapper. It has used many pages, so a spare is quicker.
constexpr auto kWrapperTime = 5s;

bool is_running(const os::Fd& pidfd) {
  pollfd exited = {.fd = pidfd.get(), .events = POLLIN, .revents = 0};
  return poll(&exited, 1, 0) == 0;
}

}  // namespace

Lessee::Lessee(os::Fd pidfd, const Peer& peer, std::string layout)
    : pidfd_(std::move(pidfd)), pid_(peer.pid), uid_(peer.uid), layout_(std::move(layout)) {}

std::unique_ptr<Lessee> Lessee::watch(Loop& loop, const Peer& peer, const std::string& layout,
                                      Loop::Callback on_exit) {
  os::Fd pidfd(static_cast<int>(syscall(SYS_pidfd_open, peer.pid, 0)));
  if (!pidfd) return nullptr;
  std::unique_ptr<Lessee> lessee(new Lessee(std::move(pidfd), peer, layout));
  lessee->on_exit_ = loop.on_readable(lessee->pidfd_.get(), std::move(on_exit));
  return lessee;
}

// A pid is not used again while its process runs. Another user must not find this one's data.
bool Lessee::is_back(const Peer& peer, const std::string& layout) const {
  return peer.pid == pid_ && peer.uid == uid_ && layout == layout_ && may_come_back();
}

bool Lessee::has_resumed(const Peer& peer) const {
  return resumed_ && peer.pid == pid_ && peer.uid == uid_ && is_running(pidfd_);
}

void Lessee::resume() {
  unmapped_.reset();
  resumed_ = true;
}

bool Lessee::wait_longer() {
  if (!may_come_back()) return false;
  if (!unmapped_) unmapped_ = Clock::now();
  return Clock::now() < *unmapped_ + kExecTime;
}

bool Lessee::may_come_back() const {
  return unmapped_.value_or(Clock::now()) < since_ + kWrapperTime && is_running(pidfd_);
}

}  // namespace hugeslab::daemon
