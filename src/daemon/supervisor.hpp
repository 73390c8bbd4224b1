// systemd, or whatever else listens on $NOTIFY_SOCKET. Without one, these do nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "os/file.hpp"

namespace hugeslab::daemon {

class Supervisor {
 public:
  // Takes the descriptors that were passed to this process.
  explicit Supervisor(const std::string& socket_path);

  // The listening socket, if this is a socket activation.
  os::Fd take_listener() { return std::move(listener_); }
  // The files that earlier runs stored, by inode.
  std::map<uint64_t, os::Fd> take_files() { return std::move(files_); }

  void notify(const std::string& state, int fd = -1);
  void store(const os::Fd& file);
  void forget(const os::Fd& file);

  // False if our messages lie unread, and with them the stored files.
  bool is_listening();

 private:
  os::Fd listener_;
  std::map<uint64_t, os::Fd> files_;
  bool deaf_ = false;
};

uint64_t inode_of(const os::Fd& file);

}  // namespace hugeslab::daemon
