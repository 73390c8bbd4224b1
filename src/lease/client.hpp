// The client's side of the daemon's socket.
#pragma once

#include <chrono>
#include <string>

#include "lease/instance.hpp"
#include "lease/protocol.hpp"

namespace hugeslab::lease {

// How long a client puts up with silence. A daemon that keeps it waiting says so every second.
inline constexpr std::chrono::milliseconds kPatience = std::chrono::seconds(20);

// Leases an instance; waits a bounded time for one that is being refilled. Throws Error with the
// daemon's reason, or with why there is no daemon.
Instance acquire(const std::string& socket, const Wish& wish,
                 std::chrono::milliseconds patience = kPatience);

// For a resumed instance, which this process holds but has not mapped. Throws Error.
void renew(const std::string& socket, const Renewal& renewal);

// The one instance of a shared arena, with its heap built. Waits and throws as above.
Instance share(const std::string& socket, const ShareWish& wish,
               std::chrono::milliseconds patience = kPatience);

// The daemon's descriptor of /dev/userfaultfd, for an arena with grant_userfaultfd that the caller
// may lease. It is close-on-exec, and outlives the daemon. Throws Error as above.
os::Fd acquire_userfaultfd(const std::string& socket, const std::string& arena,
                           std::chrono::milliseconds patience = kPatience);

// The daemon's arenas, their instances and who leased them. Throws Error as above.
Status query(const std::string& socket, std::chrono::milliseconds patience = kPatience);

// Has the daemon read its file again, and returns once that is in force. Throws Error as above.
void reload(const std::string& socket);

// The command that does so, for a message. It suits systemd's daemon and a private one alike.
std::string reload_command(const std::string& config_path);

}  // namespace hugeslab::lease
