// What the daemon must still know after kill -9, in a private directory beside its socket.
#pragma once

#include <string>

#include "lease/protocol.hpp"
#include "os/file.hpp"

namespace hugeslab::daemon {

class Records {
 public:
  static bool exist(const std::string& socket_path);

  // Holds the directory's lock, so there is one daemon per socket. Throws Error.
  explicit Records(const std::string& socket_path);

  // Replaces the record in one step. Throws Error.
  void save(const std::string& name, lease::Message record) const;
  // Without fields if this boot has saved none.
  lease::Message load(const std::string& name) const;

 private:
  std::string dir_;
  os::Fd lock_;
  std::string boot_;
};

}  // namespace hugeslab::daemon
