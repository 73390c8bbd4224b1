#include "daemon/catalog.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "daemon/log.hpp"
#include "daemon/machine.hpp"
#include "lease/client.hpp"
#include "os/error.hpp"
#include "os/host.hpp"

namespace hugeslab::daemon {

os::Fd Offer::open_userfaultfd() const {
  os::Fd device(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
  if (device) return device;
  const int code = errno;
  throw Error(
      fmt::format(
          "{}: arena \"{}\" has grant_userfaultfd, and the daemon can't open "
          "/dev/userfaultfd: {}. {}",
          arena.where, arena.name, std::strerror(code),
          code == ENOENT
              ? "Use Linux 6.1 or later, and pass the device into the daemon's container or unit."
              : "Run the daemon as root, or give it access to the device."),
      code);
}

Catalog Catalog::load(const std::string& path) {
  const config::Config file = config::load(path);
  const os::Topology topology = discover_topology();
  Catalog catalog = {path, file.socket, {}};
  for (const config::Arena& arena : file.arenas) {
    config::Plan plan = config::plan(arena, topology);  // a mistake in any arena is reported
    if (arena.backing != config::Backing::kReserved) continue;
    if (const auto obstacle = os::pool_obstacle(arena.page_size)) {
      throw Error(
          fmt::format("{}: arena \"{}\" needs pages of {}, and {}. {}", arena.where, arena.name,
                      config::format_size(arena.page_size), obstacle->cause, obstacle->fix),
          ENOTSUP);
    }
    catalog.offers.push_back({arena, std::move(plan), Access(arena)});
    try {
      if (arena.grant_userfaultfd) catalog.offers.back().open_userfaultfd();
    } catch (const Error& error) {
      log(LOG_WARNING, "{} Until then, forks pause their other threads.", error.what());
    }
  }
  // Ahead of time, since filling up to a memory limit would invite the OOM killer.
  const size_t bytes = config::reserved_bytes(file, topology);
  if (const auto obstacle = os::pool_charge_obstacle(bytes)) {
    throw Error(fmt::format("{}: the daemon needs {} for its arenas, but {}. {}", path,
                            config::format_size(bytes), obstacle->cause, obstacle->fix),
                ENOMEM);
  }
  return catalog;
}

const Offer* Catalog::find(std::string_view arena) const {
  const auto offer =
      std::ranges::find_if(offers, [&](const Offer& each) { return each.arena.name == arena; });
  return offer == offers.end() ? nullptr : &*offer;
}

const Offer& Catalog::offer_to(const Peer& peer, std::string_view arena) const {
  const Offer* offer = find(arena);
  if (offer == nullptr) {
    throw Error(
        fmt::format("hugeslabd has no arena {:?} with backing = \"reserved\". Add it to {} "
                    "and run {}.",
                    arena.substr(0, config::kMaxNameLength), path, lease::reload_command(path)),
        ENOENT);
  }
  if (!offer->access.admits(peer)) {
    throw Error(
        fmt::format("{}: user {} (uid {}) is not allowed to lease arena \"{}\". Add it to "
                    "the arena's users or groups, and run {}.",
                    offer->arena.where, peer.user(), peer.uid, arena, lease::reload_command(path)),
        EACCES);
  }
  return *offer;
}

}  // namespace hugeslab::daemon
