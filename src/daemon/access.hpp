// Who is calling, and who may lease an arena.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "config/config.hpp"

namespace hugeslab::daemon {

// As the kernel saw the other end when it connected.
struct Peer {
  pid_t pid = 0;
  uid_t uid = 0;
  std::vector<gid_t> groups = {};  // primary and supplementary

  static Peer of(int socket);  // throws Error
  bool is_operator() const;    // root, or the daemon's own user
  std::string user() const;    // its name, or else its number
};

class Access {
 public:
  // Looks the names up now, so that no lease waits for a directory server. Throws Error.
  explicit Access(const config::Arena& arena);

  bool admits(const Peer& peer) const;

 private:
  std::vector<uid_t> users_;
  std::vector<gid_t> groups_;
};

}  // namespace hugeslab::daemon
