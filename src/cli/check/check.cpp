#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/common/config_file.hpp"
#include "cli/common/text.hpp"
#include "cli/review/findings.hpp"
#include "config/plan.hpp"
#include "daemon/machine.hpp"
#include "os/text.hpp"

namespace hugeslab::cli {
namespace {

struct Options {
  std::string config;
};

void declare(Command& command, Options& options) { command.config(options.config); }

using config::format_size;

std::string describe(const config::Arena& arena, const os::Topology& topology) {
  const std::vector<unsigned> cores = config::cores_of(arena, topology);
  Table table("rlrrrr", {"NODE", "CORES", "PAGES", "SIZE", "PAGES/CORE", "SIZE/CORE"});
  std::string rounding;
  const config::Plan plan = config::plan(arena, topology);
  for (const config::NodePages& part : plan) {
    std::vector<unsigned> local = cores;
    std::erase_if(local, [&](unsigned core) { return topology.cpus[core].node != part.node; });
    const size_t bytes = plan.bytes(part);
    const size_t asked = config::share_of(arena, local.size(), cores.size());
    if (bytes - asked >= kHugePage) {
      rounding += fmt::format("  Node {} is rounded up by {}, from {} to whole pages.\n", part.node,
                              format_size(bytes - asked), format_size(asked));
    }
    table.add({std::to_string(part.node), config::format_cpu_list(local),
               std::to_string(part.pages), format_size(bytes),
               fmt::format("{:.{}f}", static_cast<double>(part.pages) / local.size(),
                           part.pages % local.size() == 0 ? 0 : 2),
               format_size(bytes / local.size())});
  }
  const bool reserved = arena.backing == config::Backing::kReserved;
  const std::string copies =
      arena.shared ? "one shared instance" : count_of(arena.instances, "instance");
  return fmt::format("arena {}: {}, {}{}when_full = {}\n{}{}\n", paint(arena.name, Colour::kBold),
                     config::word(arena.backing), reserved ? copies + " of these pages, " : "",
                     plan.page_size == GiB ? "page_size = 1GiB, " : "",
                     config::word(arena.when_full), table.text(2), rounding);
}

std::string describe_demand(size_t page_size, const PoolDemand& demand) {
  Table table("rrrrr", {"NODE", "RESERVED", "HUGETLB", "PAGES", "SIZE"});
  for (const auto& [node, pages] : demand) {
    const size_t total = pages.reserved + pages.hugetlb;
    table.add({std::to_string(node), std::to_string(pages.reserved), std::to_string(pages.hugetlb),
               std::to_string(total), format_size(total * page_size)});
  }
  return fmt::format("In all, from the kernel's pool of {} pages:\n{}", format_size(page_size),
                     table.text(2));
}

int check(const Options& options) {
  const config::Config file = config::load(config_path(options.config));
  const os::Topology topology = daemon::discover_topology();
  std::string text;
  for (const config::Arena& arena : file.arenas) text += describe(arena, topology);
  const Demand demand = pool_demand(file, topology);
  for (const auto& [page_size, nodes] : demand) text += describe_demand(page_size, nodes);
  if (demand.empty()) text += "Nothing comes from the kernel's pool.\n";
  Findings findings;
  review_file(file, findings);
  print(fmt::format("{} is valid.\n\n{}", os::one_line(file.path), text));
  // Never failures here: the file may be meant for another host. `doctor` judges this one.
  for (const Finding& finding : findings) {
    if (finding.level == Finding::kOk) continue;
    remark(os::one_line(fmt::format("warning: {} {}", finding.text, finding.fix)));
  }
  return 0;
}

}  // namespace

void add_check(CommandLine& line) {
  line.add("check", "Validate a file, and print the pages that it needs", R"(
  hugeslab check --config orders.toml
  HWLOC_XMLFILE=server.xml hugeslab check    for the machine that lstopo saved)",
           declare, check);
}

}  // namespace hugeslab::cli
