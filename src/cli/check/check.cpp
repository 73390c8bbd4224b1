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
  for (const config::NodePages& part : config::plan(arena, topology)) {
    std::vector<unsigned> local = cores;
    std::erase_if(local, [&](unsigned core) { return topology.cpus[core].node != part.node; });
    const size_t bytes = part.pages * kHugePage;
    table.add({std::to_string(part.node), config::format_cpu_list(local),
               std::to_string(part.pages), format_size(bytes),
               fmt::format("{:.{}f}", static_cast<double>(part.pages) / local.size(),
                           part.pages % local.size() == 0 ? 0 : 2),
               format_size(bytes / local.size())});
  }
  const bool reserved = arena.backing == config::Backing::kReserved;
  return fmt::format("arena {}: {}, {}when_full = {}\n{}\n", paint(arena.name, Colour::kBold),
                     config::word(arena.backing),
                     reserved ? count_of(arena.instances, "instance") + " of these pages, " : "",
                     config::word(arena.when_full), table.text(2));
}

std::string describe_demand(const config::Config& file, const os::Topology& topology) {
  const Demand demand = pool_demand(file, topology);
  if (demand.empty()) return "Nothing comes from the kernel's pool.\n";
  Table table("rrrrr", {"NODE", "RESERVED", "HUGETLB", "PAGES", "SIZE"});
  for (const auto& [node, pages] : demand) {
    const size_t total = pages.reserved + pages.hugetlb;
    table.add({std::to_string(node), std::to_string(pages.reserved), std::to_string(pages.hugetlb),
               std::to_string(total), format_size(total * kHugePage)});
  }
  return "In all, from the kernel's pool of 2 MiB pages:\n" + table.text(2);
}

int check(const Options& options) {
  const config::Config file = config::load(config_path(options.config));
  const os::Topology topology = daemon::discover_topology();
  std::string text;
  for (const config::Arena& arena : file.arenas) text += describe(arena, topology);
  Findings findings;
  review_file(file, findings);
  print(fmt::format("{} is valid.\n\n{}{}", os::one_line(file.path), text,
                    describe_demand(file, topology)));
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
