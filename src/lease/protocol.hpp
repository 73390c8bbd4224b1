// The messages on the daemon's socket. docs/protocol.md is the reference.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/plan.hpp"
#include "os/error.hpp"

namespace hugeslab::lease {

inline constexpr unsigned kProtocolVersion = 1;
inline constexpr size_t kMaxRequestBytes = 1024;

struct Message {
  struct Field {
    std::string key;
    std::string value;

    bool operator==(const Field&) const = default;
  };

  std::string verb;
  std::vector<Field> fields = {};  // in order; a reader skips keys that it doesn't know
  unsigned version = kProtocolVersion;

  // The first field with this key, or "".
  std::string_view operator[](std::string_view key) const;
  bool operator==(const Message&) const = default;
};

// Control characters in a value become '?', so no value can pose as another field.
std::string encode(const Message& message);

// Takes the first message off `input`; nothing while it is incomplete. Throws Error if it is not
// a message at all.
std::optional<Message> decode(std::string& input);

// Throws Error if the path is too long for a socket.
sockaddr_un socket_address(const std::string& path);

// What a client asks a lease of.
struct Wish {
  std::string arena;
  // For the child of a fork, whose heap has its shape already.
  config::Plan at_least = {};
  // Stands for the way that the client lays its heap out. A process that gives the same text again
  // after an exec may get its instance back as it left it.
  std::string layout = {};
  // Only if another instance is left for a restart.
  bool spare = false;

  bool operator==(const Wish&) const = default;
};

Message request(const Wish& wish);
Wish read_request(const Message& message);  // throws Error on a malformed field

// Pages of a resumed instance that are to be replaced by fresh ones.
struct Renewal {
  std::string arena;
  uint64_t inode = 0;  // a process may have several
  unsigned node = 0;
  size_t first_page = 0;  // of that node's
  size_t pages = 0;

  bool operator==(const Renewal&) const = default;
};

Message renew_request(const Renewal& renewal);
Renewal read_renew_request(const Message& message);  // throws Error on a malformed field

// How a library lays out a shared heap and its blocks.
struct Layout {
  unsigned version = 0;
  bool checked = false;      // each block has a header
  std::string release = {};  // only for messages

  bool operator==(const Layout&) const = default;
};

// What a client asks of a shared arena.
struct ShareWish {
  std::string arena;
  Layout layout;
  uint64_t inode = 0;  // if set, only this instance will do

  bool operator==(const ShareWish&) const = default;
};

Message share_request(const ShareWish& wish);
ShareWish read_share_request(const Message& message);  // throws Error on a malformed field

// What all holders of a shared instance have in common.
struct Sharing {
  uintptr_t address = 0;
  Layout layout = {};

  explicit operator bool() const { return layout.version != 0; }
  bool operator==(const Sharing&) const = default;
};

struct Grant {
  config::Plan plan;
  bool resumed = false;
  uintptr_t address = 0;  // of a shared instance

  bool operator==(const Grant&) const = default;
};

struct InstanceStatus {
  std::string state;        // "filling", "ready", "leased" or "failed"
  config::Plan plan = {};   // differs from its arena's if it was leased before a reload
  size_t filled_pages = 0;  // progress, while filling
  uint64_t inode = 0;       // as in /proc/PID/maps of whoever holds the lease now
  pid_t pid = 0;            // who asked for the lease; a fork may have passed it on
  uid_t uid = 0;
  std::string user = {};
  std::string problem = {};         // why it failed
  Sharing sharing = {};             // the address is on record, but in no answer to "status"
  std::vector<pid_t> holders = {};  // of a shared instance

  bool operator==(const InstanceStatus&) const = default;
};

struct ArenaStatus {
  std::string name;
  config::Plan plan = {};  // empty if a reload removed the arena and its last clients still run
  std::vector<InstanceStatus> instances = {};
  bool grants_userfaultfd = false;
  bool shared = false;

  bool operator==(const ArenaStatus&) const = default;
};

struct Status {
  pid_t pid = 0;  // the daemon's
  std::string config_path = {};
  std::vector<ArenaStatus> arenas = {};

  bool operator==(const Status&) const = default;
};

// The daemon's answers, and how a client reads each. Reading throws Error on a malformed field.
Message grant(const Grant& grant);
Grant read_grant(const Message& message);

// The refusal of a wish whose `at_least` the arena's plan does not cover.
Error misfit(const std::string& arena);

Message refusal(const Error& error);
Error read_refusal(const Message& message);

Message report(const Status& status);
Status read_report(const Message& message);

}  // namespace hugeslab::lease
