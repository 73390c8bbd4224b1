// The client's side of the daemon's socket.
#pragma once

#include <string>

#include "lease/instance.hpp"

namespace hugeslab::lease {

// Leases an instance; waits a bounded time for one that is being refilled. Throws Error with the
// daemon's reason, or with why there is no daemon.
Instance acquire(const std::string& socket, const std::string& arena);

}  // namespace hugeslab::lease
