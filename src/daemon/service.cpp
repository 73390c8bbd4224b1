#include "daemon/service.hpp"

#include <map>

#include "daemon/log.hpp"
#include "lease/client.hpp"

namespace hugeslab::daemon {
namespace {

using namespace std::chrono_literals;

// A client that was just killed takes a moment to let go, and its successor may be here first.
constexpr auto kGrace = 250ms;

// Ten times what filling should take, and more for a small arena on a busy machine.
std::chrono::seconds longest_wait(const Offer& offer) {
  return 30s + 1s * (offer.plan.bytes() / GiB);
}

// The client may have read another file than the daemon, or a newer one.
void require_sharing(const Offer& offer, bool shared, const Catalog& catalog) {
  if (offer.arena.shared == shared) return;
  throw Error(fmt::format("{}: arena \"{}\" is {} for the daemon, but not for this program. Give "
                          "both the same file, and run {}.",
                          offer.arena.where, offer.arena.name, shared ? "private" : "shared",
                          lease::reload_command(catalog.path)),
              EINVAL);
}

}  // namespace

Service::Service(Catalog catalog, const Records& records, Pools& pools)
    : catalog_(std::move(catalog)),
      on_term_(loop_.on_signal(SIGTERM, [this] { loop_.stop(); })),
      on_interrupt_(loop_.on_signal(SIGINT, [this] { loop_.stop(); })),
      on_hangup_(loop_.on_signal(SIGHUP,
                                 [this] {
                                   reload_.wanted = true;
                                   tick_->ring_within(0s);
                                 })),
      tick_(loop_.timer([this] { on_tick(); })),
      supervisor_(catalog_.socket),
      listener_(catalog_.socket, supervisor_.take_listener()),
      inventory_(loop_, supervisor_, records, pools,
                 [this] {
                   update();
                   server_.retry();
                 }),
      server_(loop_, listener_.get(), [this](const Request& request) { return handle(request); }) {
  for (Pool& pool : pools) pool.keep_surplus();
}

void Service::run() {
  update();
  tick_->ring_within(1s);
  loop_.run();
  supervisor_.notify("STOPPING=1\nSTATUS=");
}

std::optional<Answer> Service::handle(const Request& request) {
  const std::string& verb = request.message.verb;
  if (verb == "lease" || verb == "spare") return handle_lease(request);
  if (verb == "renew") return handle_renew(request);
  if (verb == "share") return handle_share(request);
  if (verb == "userfaultfd") return handle_userfaultfd(request);
  if (verb == "reload") return handle_reload(request);
  if (verb == "status") return Answer{lease::report(inventory_.status(catalog_))};
  throw Error(fmt::format("hugeslabd {} knows no request {:?}. Upgrade the daemon and restart it.",
                          HUGESLAB_VERSION, verb.substr(0, 32)),
              EOPNOTSUPP);
}

std::optional<Answer> Service::handle_lease(const Request& request) {
  const lease::Wish wish = lease::read_request(request.message);
  const Offer& offer = catalog_.offer_to(request.peer, wish.arena);
  require_sharing(offer, false, catalog_);
  if (!wish.at_least.empty() && !offer.plan.covers(wish.at_least)) throw lease::misfit(wish.arena);

  const auto waited = Clock::now() - request.since;
  std::optional<lease::Instance> instance = inventory_.resume(offer, request.peer, wish);
  // A child that the process forked just before its exec takes a moment to let go, too.
  if (!instance && waited < kGrace && inventory_.may_resume(offer, request.peer, wish)) return {};
  if (!instance) instance = inventory_.lease(offer, request.peer, wish);
  if (instance) {
    report_state();
    return Answer{lease::grant({instance->plan, instance->resumed}), std::move(instance->file)};
  }
  wait_or_refuse(request, offer, wish);
  return std::nullopt;
}

std::optional<Answer> Service::handle_renew(const Request& request) {
  const lease::Renewal renewal = lease::read_renew_request(request.message);
  const Offer& offer = catalog_.offer_to(request.peer, renewal.arena);
  if (!inventory_.renew(offer, request.peer, renewal, request.since)) return std::nullopt;
  return Answer{{"renewed"}};
}

std::optional<Answer> Service::handle_share(const Request& request) {
  const lease::ShareWish wish = lease::read_share_request(request.message);
  const Offer& offer = catalog_.offer_to(request.peer, wish.arena);
  require_sharing(offer, true, catalog_);
  if (std::optional<lease::Instance> instance = inventory_.share(offer, request.peer, wish)) {
    report_state();
    return Answer{lease::grant({.plan = instance->plan, .address = instance->address}),
                  std::move(instance->file)};
  }
  wait_or_refuse(request, offer, {wish.arena});
  return std::nullopt;
}

// For a request that has found no instance ready. Returns if it is to wait.
void Service::wait_or_refuse(const Request& request, const Offer& offer, const lease::Wish& wish) {
  const auto waited = Clock::now() - request.since;
  if (waited < kGrace) return;
  const std::optional<Error> reason = inventory_.why_none(offer, catalog_, wish);
  if (reason && !inventory_.reclaim(offer)) throw Error(*reason);
  if (waited < longest_wait(offer)) return;
  throw Error(fmt::format("arena \"{}\" is still being filled after {} s. Raise instances to keep "
                          "a spare ready.",
                          offer.arena.name, longest_wait(offer).count()),
              ETIMEDOUT);
}

Answer Service::handle_userfaultfd(const Request& request) const {
  const Offer& offer = catalog_.offer_to(request.peer, request.message["arena"]);
  if (!offer.arena.grant_userfaultfd) {
    throw Error(
        fmt::format("{}: the daemon does not grant userfaultfd for arena \"{}\". Set "
                    "grant_userfaultfd = true there, and run {}.",
                    offer.arena.where, offer.arena.name, lease::reload_command(catalog_.path)),
        EPERM);
  }
  Answer answer = {{"device"}, offer.open_userfaultfd()};
  log(LOG_NOTICE, "arena \"{}\": granted /dev/userfaultfd to pid {} (user {})", offer.arena.name,
      request.peer.pid, request.peer.user());
  return answer;
}

std::optional<Answer> Service::handle_reload(const Request& request) {
  if (!request.peer.is_operator()) {
    throw Error("only root and the daemon's own user may reload it.", EACCES);
  }
  if (reload_.started < request.since) {
    if (!std::exchange(reload_.wanted, true)) tick_->ring_within(0s);
    return std::nullopt;
  }
  if (reload_.fallback) return std::nullopt;
  if (reload_.error) throw Error(*reload_.error);
  return Answer{{"reloaded"}};
}

void Service::update() {
  if (reload_.wanted && ready_ && !reload_.fallback) start_reload();
  inventory_.update(catalog_);
  if (const std::optional<Error> error = inventory_.take_failure()) on_failure(*error);

  if (!inventory_.is_stocking()) {
    if (reload_.fallback) finish_reload(std::nullopt);
    if (!std::exchange(ready_, true)) {
      log(LOG_INFO, "ready on {}", catalog_.socket);
      supervisor_.notify("READY=1");
    }
  }
  report_state();
}

void Service::on_failure(const Error& error) {
  if (!ready_) {
    server_.refuse_waiting(error);
    throw Error(error);
  }
  if (reload_.fallback) {
    catalog_ = std::move(*reload_.fallback);
    finish_reload(error);
    inventory_.update(catalog_);
  } else if (std::exchange(last_problem_, error.what()) != error.what()) {
    log_line(LOG_ERR, error.what());
  }
}

void Service::start_reload() {
  reload_.wanted = false;
  reload_.started = Clock::now();
  try {
    Catalog next = Catalog::load(catalog_.path);
    if (next.socket != catalog_.socket) {
      throw Error(fmt::format("{}: a reload can't move the socket. Restart the daemon instead.",
                              catalog_.path));
    }
    reload_.fallback = std::exchange(catalog_, std::move(next));
  } catch (const Error& error) {
    finish_reload(error);
  }
}

void Service::finish_reload(std::optional<Error> error) {
  reload_.fallback.reset();
  reload_.error = std::move(error);
  if (reload_.error) {
    log(LOG_ERR, "not reloaded, the old set-up stays in force: {}", reload_.error->what());
  } else {
    log(LOG_NOTICE, "reloaded {}", catalog_.path);
  }
}

void Service::report_state() {
  std::string state = inventory_.progress();
  if (state.empty()) {
    std::map<std::string, size_t> counts;
    for (const auto& arena : inventory_.status(catalog_).arenas) {
      for (const auto& instance : arena.instances) ++counts[instance.state];
    }
    state = fmt::format("instances: {} ready, {} leased", counts["ready"], counts["leased"]);
    if (counts["failed"] > 0) state += fmt::format(", {} failed", counts["failed"]);
  }
  if (reload_.error) state += fmt::format("; the last reload failed: {}", reload_.error->what());
  if (std::exchange(state_, state) != state) supervisor_.notify("STATUS=" + state);
}

void Service::on_tick() {
  tick_->ring_within(1s);
  const std::string progress = inventory_.progress();
  if (!progress.empty()) log_line(LOG_INFO, progress);
  // Terabytes take longer than any fixed timeout for a start or a reload.
  if (!ready_ || reload_.fallback) supervisor_.notify("EXTEND_TIMEOUT_USEC=30000000");
  update();
  server_.retry();
}

}  // namespace hugeslab::daemon
