#include "daemon/catalog.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/machine.hpp"
#include "os/error.hpp"

namespace hugeslab::daemon {

Catalog Catalog::load(const std::string& path) {
  const config::Config file = config::load(path);
  const os::Topology topology = discover_topology();
  Catalog catalog = {path, file.socket, {}};
  for (const config::Arena& arena : file.arenas) {
    config::Plan plan = config::plan(arena, topology);  // a mistake in any arena is reported
    if (arena.backing != config::Backing::kReserved) continue;
    catalog.offers.push_back({arena, std::move(plan), Access(arena)});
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
    throw Error(fmt::format("hugeslabd has no arena {:?} with backing = \"reserved\". Add it to {} "
                            "and run systemctl reload hugeslabd.",
                            arena.substr(0, config::kMaxNameLength), path),
                ENOENT);
  }
  if (!offer->access.admits(peer)) {
    throw Error(fmt::format("{}: user {} (uid {}) is not allowed to lease arena \"{}\". Add it to "
                            "the arena's users or groups, and run systemctl reload hugeslabd.",
                            offer->arena.where, peer.user(), peer.uid, arena),
                EACCES);
  }
  return *offer;
}

}  // namespace hugeslab::daemon
