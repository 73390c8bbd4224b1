#include "daemon/listener.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "lease/protocol.hpp"

namespace hugeslab::daemon {
namespace {

os::Fd new_socket() {
  os::Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) throw_errno("can't make a socket");
  return fd;
}

}  // namespace

Listener::Listener(const std::string& path, os::Fd passed) : socket_(std::move(passed)) {
  if (socket_) {
    fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
    return;
  }
  const sockaddr_un address = lease::socket_address(path);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);

  // Only a socket that nobody listens on is ours to replace.
  if (struct stat old = {}; lstat(path.c_str(), &old) == 0) {
    const os::Fd probe = new_socket();
    if (!S_ISSOCK(old.st_mode) || connect(probe.get(), generic, sizeof address) == 0 ||
        errno != ECONNREFUSED) {
      throw Error(path + (S_ISSOCK(old.st_mode) ? " is in use" : " exists and is not a socket") +
                      ". Set `socket` to another path.",
                  EADDRINUSE);
    }
    unlink(path.c_str());
  }

  // Anyone may connect: each request is checked against the caller's credentials.
  socket_ = new_socket();
  const mode_t mask = umask(0111);
  const bool bound = bind(socket_.get(), generic, sizeof address) == 0;
  umask(mask);
  if (!bound || listen(socket_.get(), SOMAXCONN) != 0) throw_errno("can't listen on " + path);
  own_path_ = path;
}

Listener::~Listener() {
  if (!own_path_.empty()) unlink(own_path_.c_str());
}

}  // namespace hugeslab::daemon
