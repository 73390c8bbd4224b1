// What a shared instance needs beyond a lease: a heap at an agreed address, and a way back to its
// file for a daemon that has started without it.
#pragma once

#include <span>

#include "lease/protocol.hpp"
#include "os/file.hpp"

namespace hugeslab::daemon {

// Builds the heap for the first holder, and returns its address, which is clear of the others. No
// holder does it, so none can be stopped or killed halfway while others wait. Throws Error.
uintptr_t format_shared(const os::Fd& file, const config::Plan& plan,
                        std::span<const lease::InstanceStatus> others);

// These throw Error unless the caller can use a heap that was built so, or that this daemon builds.
void require_own_layout(const lease::ShareWish& wish);
void require_layout(const lease::ShareWish& wish, const lease::Layout& built);

// Whether any process still holds the instance, by the kernel's list of locks.
bool is_held(const lease::InstanceStatus& facts);
// Its file, out of a holder. Nothing if the daemon may look into none of them.
os::Fd recover_file(const lease::InstanceStatus& facts);

}  // namespace hugeslab::daemon
