#include "process/placement.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "os/host.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"

namespace hugeslab::process {
namespace {

bool spans_nodes(const os::Topology& topology) {
  return std::ranges::any_of(topology.cpus,
                             [&](const auto& cpu) { return cpu.node != topology.cpus[0].node; });
}

}  // namespace

// A seccomp filter may kill for the calls that bind memory. Pages that are faulted in on use come
// from their user's node without them.
bool may_bind(Arena& arena, const os::Topology& topology, const lease::Instance& instance) {
  const bool wanted = !arena.choice->lazy && spans_nodes(topology);
  const auto obstacle = wanted ? os::placement_obstacle() : std::nullopt;

  std::string unplaced = instance.unplaced;
  if (obstacle && !instance.file) {
    unplaced = "arena \"" + arena.choice->settings.name + "\" may be remote: " + obstacle->cause +
               ". " + obstacle->fix;
  }
  if (!unplaced.empty()) {
    os::log("%s", unplaced.c_str());
    arena.note_fallback(unplaced.c_str());
  } else if (obstacle) {
    os::log("the copies of forks may be remote: %s. %s", obstacle->cause.c_str(),
            obstacle->fix.c_str());
  }
  return wanted && !obstacle;
}

void bind_parts(Arena& arena) {
  for (const heap::NodeMemory& part : arena.parts()) {
    if (os::prefer_node(part.arena.data(), part.arena.size(), part.id)) continue;
    char reason[128];
    std::snprintf(reason, sizeof reason,
                  "can't place memory on node %u (mbind: %s), so it may be remote.", part.id,
                  std::strerror(errno));
    os::log("%s Allow that call, and that node in the cpuset.", reason);
    arena.note_fallback(reason);
  }
}

}  // namespace hugeslab::process
