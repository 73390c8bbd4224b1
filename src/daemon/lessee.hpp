// Keeping a lease across an exec. A wrapper that has leased an instance unmaps it when it becomes
// the server, which then asks again. For that moment the instance is kept for it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemon/access.hpp"
#include "daemon/loop.hpp"
#include "os/file.hpp"

namespace hugeslab::daemon {

// The process that has a lease, for as long as it runs.
class Lessee {
 public:
  // Nothing if it can't be watched, as in an outer pid namespace. Then an exec ends its lease.
  // `on_exit` may destroy the result.
  static std::unique_ptr<Lessee> watch(Loop& loop, const Peer& peer, const std::string& layout,
                                       Loop::Callback on_exit);

  // Whether this request is the lessee's, and in time to have its instance back.
  bool is_back(const Peer& peer, const std::string& layout) const;
  // Whether it has had its instance back, and this is its request.
  bool has_resumed(const Peer& peer) const;
  // For an instance that nothing maps: whether to keep it still. The first call starts the clock.
  bool wait_longer();
  void resume();

 private:
  Lessee(os::Fd pidfd, const Peer& peer, std::string layout);
  bool may_come_back() const;

  os::Fd pidfd_;
  pid_t pid_;
  uid_t uid_;
  std::string layout_;
  bool resumed_ = false;
  Loop::Watch on_exit_;
  Clock::time_point since_ = Clock::now();
  std::optional<Clock::time_point> unmapped_;  // since when
};

}  // namespace hugeslab::daemon
