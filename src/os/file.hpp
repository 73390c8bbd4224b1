// Descriptors, and the small files of /proc and /sys.
#pragma once

#include <unistd.h>

#include <optional>
#include <string>
#include <utility>

#include "os/units.hpp"

namespace hugeslab::os {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A new open file description of the same file, with locks of its own. Needs /proc.
Fd reopen(int fd);

// Up to `limit` bytes of the file; nothing, with errno set, if it can't be read.
std::optional<std::string> read_file(const std::string& path, size_t limit = MiB);

// False, with errno set, unless one write took all of the text.
bool write_file(const std::string& path, const std::string& text);

}  // namespace hugeslab::os
