// The listening socket: systemd's, or one of the daemon's own.
#pragma once

#include <string>

#include "os/file.hpp"

namespace hugeslab::daemon {

class Listener {
 public:
  // Binds `path` unless a socket was passed in. Throws Error.
  Listener(const std::string& path, os::Fd passed);
  ~Listener();

  int get() const { return socket_.get(); }

 private:
  os::Fd socket_;
  std::string own_path_;
};

}  // namespace hugeslab::daemon
