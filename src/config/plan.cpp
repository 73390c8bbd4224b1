#include "config/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "os/error.hpp"

namespace hugeslab::config {
namespace {

std::vector<unsigned> cpus_that_are(bool os::Topology::Cpu::* state, const os::Topology& topology) {
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < topology.cpus.size(); ++cpu) {
    if (topology.cpus[cpu].*state) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

size_t Plan::bytes() const { return total_pages(*this) * page_size; }

bool Plan::covers(const Plan& other) const {
  return page_size == other.page_size && std::ranges::all_of(other, [&](const NodePages& wanted) {
           const auto part = std::ranges::find(*this, wanted.node, &NodePages::node);
           return part != end() && part->pages >= wanted.pages;
         });
}

std::vector<unsigned> cores_of(const Arena& arena, const os::Topology& topology) {
  if (arena.cores.empty()) return cpus_that_are(&os::Topology::Cpu::online, topology);

  // An offline core may be named: it can come back while the arena is in use.
  const auto present = cpus_that_are(&os::Topology::Cpu::present, topology);
  std::vector<unsigned> missing;
  std::ranges::set_difference(arena.cores, present, std::back_inserter(missing));
  if (missing.empty()) return arena.cores;
  throw Error(fmt::format(
      "{}: arena {:?} names {} {}, which this machine does not have. Choose cores among {}.",
      arena.cores_where, arena.name, missing.size() == 1 ? "core" : "cores",
      format_cpu_list(missing), format_cpu_list(present)));
}

Plan plan(const Arena& arena, const os::Topology& topology) {
  const std::vector<unsigned> cores = cores_of(arena, topology);
  std::map<unsigned, size_t> cores_on_node;
  for (const unsigned core : cores) ++cores_on_node[topology.cpus[core].node];

  Plan result;
  result.page_size = arena.page_size;
  for (const auto& [node, count] : cores_on_node) {
    const size_t bytes = share_of(arena, count, cores.size());
    result.push_back({.node = node, .pages = ceil_div(bytes, arena.page_size)});
  }
  return result;
}

size_t share_of(const Arena& arena, size_t cores_on_node, size_t cores) {
  return arena.per_core != 0 ? arena.per_core * cores_on_node
                             : ceil_div(arena.size * cores_on_node, cores);
}

size_t total_pages(const Plan& plan) {
  size_t pages = 0;
  for (const NodePages& part : plan) pages += part.pages;
  return pages;
}

size_t reserved_bytes(const Config& file, const os::Topology& topology) {
  size_t pages = 0;
  for (const Arena& arena : file.arenas) {
    if (arena.backing != Backing::kReserved) continue;
    pages += plan(arena, topology).bytes() / kHugePage * arena.instances;
  }
  return std::min(pages, SIZE_MAX / kHugePage) * kHugePage;
}

}  // namespace hugeslab::config
