// The daemon as a whole: start, answer requests, reload, stop.
#pragma once

#include <optional>

#include "daemon/catalog.hpp"
#include "daemon/inventory.hpp"
#include "daemon/listener.hpp"
#include "daemon/loop.hpp"
#include "daemon/server.hpp"

namespace hugeslab::daemon {

class Service {
 public:
  Service(Catalog catalog, const Records& records, Pools& pools);

  // Until SIGTERM or SIGINT. Throws Error if the arenas can't be filled at the start.
  void run();

 private:
  std::optional<Answer> handle(const Request& request);
  std::optional<Answer> handle_lease(const Request& request);
  std::optional<Answer> handle_renew(const Request& request);
  std::optional<Answer> handle_share(const Request& request);
  void wait_or_refuse(const Request& request, const Offer& offer, const lease::Wish& wish);
  Answer handle_userfaultfd(const Request& request) const;
  std::optional<Answer> handle_reload(const Request& request);

  void update();
  void on_failure(const Error& error);
  void start_reload();
  void finish_reload(std::optional<Error> error);
  void report_state();
  void on_tick();

  Catalog catalog_;
  Loop loop_;
  Loop::Watch on_term_;
  Loop::Watch on_interrupt_;
  Loop::Watch on_hangup_;
  Loop::Watch tick_;
  Supervisor supervisor_;
  Listener listener_;
  Inventory inventory_;
  Server server_;

  bool ready_ = false;
  std::string state_;         // as last shown in systemctl status
  std::string last_problem_;  // so that a fill which keeps failing is logged once

  // A reload is on trial until its instances are filled. If one fails, the old catalog returns.
  struct Reload {
    bool wanted = false;
    std::optional<Catalog> fallback;  // while on trial
    Clock::time_point started;        // the latest, which serves every request older than it
    std::optional<Error> error;       // of the latest
  } reload_;
};

}  // namespace hugeslab::daemon
