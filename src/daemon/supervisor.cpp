#include "daemon/supervisor.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "daemon/log.hpp"
#include "daemon/loop.hpp"

namespace hugeslab::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::microseconds kPatience = 2s;

// Once it has kept us waiting, it gets no more than a moment until it reads again.
TimeLimit limit_for(bool deaf) {
  return TimeLimit(deaf ? 1ms : std::chrono::floor<std::chrono::milliseconds>(kPatience));
}

}  // namespace

uint64_t inode_of(const os::Fd& file) {
  struct stat status = {};
  fstat(file.get(), &status);
  return status.st_ino;
}

Supervisor::Supervisor(const std::string& socket_path) {
  const int count = sd_listen_fds(1);
  for (int number = SD_LISTEN_FDS_START; number < SD_LISTEN_FDS_START + count; ++number) {
    os::Fd fd(number);
    if (sd_is_socket_unix(number, SOCK_STREAM, 1, socket_path.c_str(), 0) > 0) {
      listener_ = std::move(fd);
    } else if (sd_is_socket(number, AF_UNSPEC, 0, -1) > 0) {
      log(LOG_WARNING, "ignoring a socket that is not {}. Set ListenStream= to that path.",
          socket_path);
    } else {
      const uint64_t inode = inode_of(fd);
      files_.emplace(inode, std::move(fd));
    }
  }
}

void Supervisor::notify(const std::string& state, int fd) {
  const TimeLimit limit = limit_for(deaf_);
  deaf_ = sd_pid_notify_with_fds(0, 0, state.c_str(), &fd, fd >= 0 ? 1 : 0) == -EINTR;
}

void Supervisor::store(const os::Fd& file) {
  notify(fmt::format("FDSTORE=1\nFDPOLL=0\nFDNAME=instance-{}", inode_of(file)), file.get());
}

void Supervisor::forget(const os::Fd& file) {
  notify(fmt::format("FDSTOREREMOVE=1\nFDNAME=instance-{}", inode_of(file)));
}

bool Supervisor::is_listening() {
  const TimeLimit limit = limit_for(deaf_);
  return sd_notify_barrier(0, kPatience.count()) >= 0;
}

}  // namespace hugeslab::daemon
