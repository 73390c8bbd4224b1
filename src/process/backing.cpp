#include "process/backing.hpp"

#include "lease/client.hpp"
#include "os/error.hpp"
#include "os/host.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"

namespace hugeslab::process {
namespace {

void fall_back_or_throw(Arena& arena, const Error& error, const char* instead) {
  if (arena.choice->settings.if_unavailable != config::IfUnavailable::kThp) throw error;
  os::log("%s Using %s instead, as if_unavailable allows.", error.what(), instead);
  arena.note_fallback(error.what());
}

size_t anonymous_page_size(Arena& arena) {
  if (arena.choice->lazy) return os::page_size();
  const auto obstacle = os::thp_obstacle();
  if (!obstacle) return kHugePage;
  if (!arena.choice->plain_will_do || arena.choice->settings.strict) {
    const config::Arena& settings = arena.choice->settings;
    const std::string reason =
        settings.where + ": arena \"" + settings.name +
        "\" needs transparent huge pages, which are off: " + obstacle->cause + ". " + obstacle->fix;
    fall_back_or_throw(arena, Error(reason, ENOTSUP), "small pages");
  }
  return os::page_size();
}

lease::Instance acquire(const Choice& choice) {
  const config::Arena& settings = choice.settings;
  return settings.backing == config::Backing::kReserved
             ? lease::acquire(choice.socket, {settings.name})
             : lease::fill(settings, config::plan(settings, os::read_topology()));
}

}  // namespace

lease::Instance acquire_for_child(const Arena& arena) {
  const config::Arena& settings = arena.choice->settings;
  return settings.backing == config::Backing::kReserved
             ? lease::acquire(arena.choice->socket, {settings.name, arena.ranges.plan()})
             : lease::fill(settings, arena.ranges.plan());
}

lease::Instance obtain_backing(Arena& arena) {
  const config::Arena& settings = arena.choice->settings;
  if (const auto obstacle = arena.choice->lazy ? std::nullopt : os::populate_obstacle()) {
    throw Error(obstacle->cause + ". " + obstacle->fix, ENOTSUP);
  }
  if (settings.backing != config::Backing::kThp) {
    try {
      lease::require_kernel(settings);
      lease::Instance instance = acquire(*arena.choice);
      const bool leased = settings.backing == config::Backing::kReserved;
      arena.backing = leased ? Backing::kReserved : Backing::kHugetlb;
      arena.page_size = instance.plan.page_size;
      return instance;
    } catch (const Error& error) {
      fall_back_or_throw(arena, error, "transparent huge pages");
    }
  }
  arena.backing = Backing::kThp;
  arena.page_size = anonymous_page_size(arena);
  return {};
}

}  // namespace hugeslab::process
