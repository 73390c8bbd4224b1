// The place of one instance, and the lock on its file by which a lease is known to last.
#pragma once

#include <list>
#include <memory>

#include "daemon/lessee.hpp"
#include "daemon/refill.hpp"
#include "lease/protocol.hpp"

namespace hugeslab::daemon {

struct Slot {
  enum class State { kLeased, kReady, kFilling, kSpent, kFailed };  // the most worth keeping first

  std::string arena;
  State state = State::kSpent;
  lease::InstanceStatus facts = {};
  os::Fd file = {};                     // none while leased, if a restart has lost a shared one
  bool routine = false;                 // a refill after a lease, to the same plan
  bool surplus = false;                 // more than the catalog asks for
  Clock::time_point since = {};         // filling, or failed; or when a renewal was asked for
  std::unique_ptr<Refill> refill = {};  // while filling
  Loop::Watch closes = {};              // while leased
  std::unique_ptr<Lessee> lessee = {};
  std::unique_ptr<Refill> renewal = {};  // of some pages, for the lessee

  bool is_busy() const { return state == State::kSpent || state == State::kFilling; }
  std::string holder() const;  // for messages

  // A description of its own, so that its lock goes when the client's last mapping does. Throws
  // Error.
  os::Fd open_for_client() const;
  // Whether any such lock is left, or a renewal is at work on the file.
  bool is_mapped() const;
};

using Slots = std::list<Slot>;

// The device of an instance's file, which need not be at hand.
dev_t device_of(const lease::InstanceStatus& facts);
// Whether any process has a lock on that file, by the kernel's list.
bool is_locked(const lease::InstanceStatus& facts);

}  // namespace hugeslab::daemon
