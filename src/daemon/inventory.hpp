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
#include <list>
#include <memory>
#include <optional>

#include "daemon/catalog.hpp"
#include "daemon/loop.hpp"
#include "daemon/pool.hpp"
#include "daemon/refill.hpp"
#include "daemon/supervisor.hpp"

namespace hugeslab::daemon {

class Inventory {
 public:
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
  enum class State { kLeased, kReady, kFilling, kSpent, kFailed };  // the most worth keeping first

  // The process that has a lease, for as long as it may come back for it after an exec.
  struct Lessee {
    os::Fd pidfd;
    std::string layout;
    Loop::Watch on_exit = {};
    Clock::time_point since = Clock::now();
    std::optional<Clock::time_point> unmapped = {};  // since when

    bool may_come_back() const;
  };

  struct Slot {
    std::string arena;
    State state = State::kSpent;
    lease::InstanceStatus facts = {};
    os::Fd file = {};                     // none while leased, if a restart has lost a shared one
    bool routine = false;                 // a refill after a lease, to the same plan
    bool surplus = false;                 // more than the catalog asks for
    Clock::time_point since = {};         // filling, or failed
    std::unique_ptr<Refill> refill = {};  // while filling
    Loop::Watch closes = {};              // while leased
    std::unique_ptr<Lessee> lessee = {};

    bool is_busy() const { return state == State::kSpent || state == State::kFilling; }
    bool is_kept_for(const Offer& offer, const Peer& peer, const lease::Wish& wish) const;
  };

  void adopt();
  void adopt_from_holders(const std::string& arena, const lease::InstanceStatus& facts);
  Slot* find_ready(const Offer& offer);
  void begin_lease(Slot& slot, const Peer& peer);
  Slot* begin_sharing(const Offer& offer, const Peer& peer, const lease::ShareWish& wish);
  bool has_spare(const Offer& offer) const;
  void watch_lease(Slot& slot);
  void watch_lessee(Slot& slot, const std::string& layout);
  bool probe(Slot& slot);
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
  std::list<Slot> slots_;
  std::optional<Error> failure_;
  std::future<void> trimming_;
};

}  // namespace hugeslab::daemon
