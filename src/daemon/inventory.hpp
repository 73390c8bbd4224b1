// Every instance, from its filling to the end of its lease.
//
//   spent ──► filling ──► ready ──► leased ──► spent
//                └──► failed ──► spent, after a pause
//
// A file is leased to one process at most. A restart keeps to that because a ready file is in
// systemd's store and on record as ready, and the record says "leased" before the file is sent.
// A shared arena has one lease, which all its holders have together.
#pragma once

#include <future>
#include <optional>

#include "daemon/catalog.hpp"
#include "daemon/loop.hpp"
#include "daemon/pool.hpp"
#include "daemon/slot.hpp"
#include "daemon/supervisor.hpp"

namespace hugeslab::daemon {

class Inventory {
 public:
  // What the last daemon had.
  static lease::Status on_record(const Records& records);

  // Adopts the supervisor's files. `on_change` runs when a fill or a lease may have ended.
  Inventory(Loop& loop, Supervisor& supervisor, const Records& records, Pools& pools,
            Loop::Callback on_change);
  ~Inventory();

  // Collects finished fills, probes the leases, and starts the work that brings the instances in
  // line with the catalog. Never blocks.
  void update(const Catalog& catalog);

  // Nothing if no instance is ready. Throws Error.
  std::optional<lease::Instance> lease(const Offer& offer, const Peer& peer,
                                       const lease::Wish& wish);
  // The same for a shared arena, whose instance may have holders already.
  std::optional<lease::Instance> share(const Offer& offer, const Peer& peer,
                                       const lease::ShareWish& wish);
  // Why none is ready; nothing if one is on its way.
  std::optional<Error> why_none(const Offer& offer, const Catalog& catalog,
                                const lease::Wish& wish) const;
  // The instance that the peer had before an exec, once nothing maps it any more. Throws Error.
  std::optional<lease::Instance> resume(const Offer& offer, const Peer& peer,
                                        const lease::Wish& wish);
  bool may_resume(const Offer& offer, const Peer& peer, const lease::Wish& wish) const;
  // Replaces pages of that instance, for the request that came at `asked`. False until that is
  // done. Throws Error.
  bool renew(const Offer& offer, const Peer& peer, const lease::Renewal& renewal,
             Clock::time_point asked);
  // True if one of its leases turns out to have ended. An update follows.
  bool reclaim(const Offer& offer);

  // True until the catalog's instances have been filled once. Routine refills don't count, since
  // under a pre-fork server they may never end.
  bool is_stocking() const;
  // The first fill to fail since the last call.
  std::optional<Error> take_failure() { return std::exchange(failure_, std::nullopt); }

  lease::Status status(const Catalog& catalog) const;
  // Such as `filling "orders": node 0 37%, node 1 35%`; empty unless a fill is taking a while.
  std::string progress() const;

 private:
  using State = Slot::State;

  void adopt();
  void adopt_from_holders(const std::string& arena, const lease::InstanceStatus& facts);
  Slot* find_ready(const Offer& offer);
  void begin_lease(Slot& slot, const Peer& peer);
  Slot* find_shared(const std::string& arena);
  bool has_spare(const Offer& offer) const;
  void watch_lease(Slot& slot);
  bool probe(Slot& slot);
  void end_lease(Slot& slot);
  void collect(Slot& slot);
  void steer(Slot& slot, const Offer* offer);
  void start_refills(const Catalog& catalog);
  void start_refill(Slot& slot, const Offer* offer);
  void fail(Slot& slot, const Error& error);
  void trim_pool(Pool& pool);
  void add_instances(lease::Status& status) const;
  void save() const;
  bool try_to_save() const;

  Loop& loop_;
  Supervisor& supervisor_;
  const Records& records_;
  Pools& pools_;
  Loop::Callback on_change_;
  os::Fd wakeup_;  // an eventfd, for the threads
  Loop::Watch on_wakeup_;
  Loop::Watch probe_soon_;
  Slots slots_;
  std::optional<Error> failure_;
  std::future<void> trimming_;
};

}  // namespace hugeslab::daemon
