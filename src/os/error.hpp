// The one exception of start-up, the daemon and the command. Allocation never throws it.
#pragma once

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>

#include "os/text.hpp"

namespace hugeslab {

// The text is for an operator: it names the thing, the cause and the fix. It is one line, whatever
// paths it quotes.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& text, int code = EINVAL)
      : runtime_error(os::one_line(text)), code_(code) {}

  // The nearest errno, for the C API.
  int code() const { return code_; }

 private:
  int code_;
};

[[noreturn]] inline void throw_errno(const std::string& what, int code = errno) {
  throw Error(what + ": " + std::strerror(code), code);
}

namespace os {

// Leaves errno as it finds it.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace os
}  // namespace hugeslab
