// What a shared instance needs beyond a lease: a heap at an agreed address, the checks on whoever
// joins it, and a way back to its file for a daemon that has started without it.
#pragma once

#include "daemon/slot.hpp"
#include "daemon/supervisor.hpp"

namespace hugeslab::daemon {

// These throw Error unless the caller can use a heap that this daemon builds, and unless `held`,
// which may be null, is the instance that it has already.
void require_own_layout(const lease::ShareWish& wish);
void require_same_instance(const lease::ShareWish& wish, const Slot* held);

// Builds the heap for the first holder, at an address that is clear of the others. No holder does
// it, so none can be stopped or killed halfway while others wait. Throws Error.
void format_shared(Slot& slot, const Slots& others, const lease::Layout& layout);

// Lets one more process in. Throws Error.
lease::Instance join(const Slot& slot, const Peer& peer, const lease::ShareWish& wish);

// An instance's file, out of a holder. Nothing if this process may look into none of them.
os::Fd recover_file(const std::string& arena, const lease::InstanceStatus& facts);
// Puts the files of all shared instances that have holders in the supervisor's store, for a daemon
// that may not look for them itself.
void recover_into_store(const lease::Status& on_record, Supervisor& supervisor);

}  // namespace hugeslab::daemon
