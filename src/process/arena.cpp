#include "process/arena.hpp"

#include <algorithm>
#include <cstdio>

#include "os/host.hpp"
#include "os/memory.hpp"
#include "process/backing.hpp"
#include "process/choice.hpp"
#include "process/lock.hpp"
#include "process/placement.hpp"
#include "process/trouble.hpp"
#include "profile/sampler.hpp"

namespace hugeslab::process {

constinit thread_local unsigned Call::on_shared_;

lease::Instance Arena::open(const Choice& chosen) {
  choice = &chosen;
  is_child = chosen.for_child;
  const config::Arena& settings = chosen.settings;
  const os::Topology topology = os::read_topology();
  lease::Instance instance = obtain_backing(*this);
  binds_memory = may_bind(*this, topology, instance);
  if (!chosen.plain_will_do) note_config_path();
  if (settings.lock_process && !chosen.for_child) lock_process(settings);
  heap.events.on_first = log_trouble;
  marks.attach_to(ranges);

  try {
    map(instance.file ? instance.plan : config::plan(settings, topology), instance);
    build(topology);
  } catch (...) {
    ranges.unreserve();
    throw;
  }
  return instance;
}

void Arena::map(const config::Plan& plan, const lease::Instance& instance) {
  const size_t mappings = instance.file ? 3 : 1;  // the view, and a child's copy during a fork
  // No cap is meant for a program that the server starts.
  const bool grows = choice->settings.when_full == config::WhenFull::kGrow || choice->for_child;
  ranges.reserve(plan, grows, mappings);
  if (instance.file) return ranges.map_file(instance.file, choice->settings.name);
  if (binds_memory) bind_parts(*this);
  ranges.map_anonymous(choice->lazy);
}

void Arena::build(const os::Topology& topology) {
  const auto cpus = assign_cpus(parts(), topology);
  heap.build({.nodes = parts(),
              .cpus = cpus,
              .rseq = os::enable_rseq(),
              .lazy = choice->lazy,
              .boundary_bytes = choice->fenced ? kRangeBytes : 0,
              .first_block_alignment = choice->fenced ? range_alignment(parts(), page_size) : 0});
  if (profile::is_on()) heap.divert();
}

void Arena::adopt_copy(bool on_instance) {
  is_child = !on_instance;
  if (on_instance) return ranges.populate(choice->settings.name);
  backing = Backing::kCopy;
  page_size = os::thp_obstacle() ? os::page_size() : kHugePage;
}

// Links stay as they are, since an update may replace one.
void Arena::note_config_path() {
  std::string path = process::config_path();
  if (char folder[sizeof config_path]; !path.starts_with('/')) {
    if (getcwd(folder, sizeof folder) == nullptr) return;
    path = folder + ('/' + path);
  }
  if (path.size() < sizeof config_path) path.copy(config_path, path.size());
}

void Arena::note_fallback(const char* reason) {
  if (choice->settings.strict) end_strictly("%s", reason);
  std::snprintf(fallback, sizeof fallback, "%s", reason);
}

}  // namespace hugeslab::process
