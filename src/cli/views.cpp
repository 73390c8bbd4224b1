#include "cli/views.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/text.hpp"

namespace hugeslab::cli {
namespace {

using config::format_size;
using std::to_string;

constexpr size_t kSlabsPerSuperSlab = 32;
constexpr size_t kMargin = 8;  // of the bars and maps, for their labels

std::string title(const Process& process) {
  return paint(fmt::format("process {} ({})", process.pid, printable(process.command)),
               Colour::kBold) +
         '\n';
}

// Whatever breaks a promise stands out.
std::string alarm_if(bool wrong, const std::string& text) {
  return wrong ? paint(text, Colour::kYellow) : text;
}

std::string summary(const report::Arena& arena) {
  const report::Node& total = arena.total;
  std::string text =
      fmt::format("arena {}: backing {}, {} pages, {} front, when_full = {}\n",
                  printable(arena.name), printable(arena.backing), format_size(arena.page_size),
                  printable(arena.front), printable(arena.when_full));
  if (!arena.fallback.empty()) {
    text += alarm_if(true, "fell back: " + printable(arena.fallback)) + '\n';
  } else if (arena.is_child) {
    text += "a private child, which has no huge pages of its own\n";
  }
  return text +
         fmt::format("{}, {}, {}, fork copies {}\n",
                     alarm_if(total.grown_bytes != 0, "grown " + format_size(total.grown_bytes)),
                     alarm_if(total.spills != 0, "remote spills " + to_string(total.spills)),
                     alarm_if(arena.failed_allocations != 0,
                              "failed allocations " + to_string(arena.failed_allocations)),
                     arena.fork_copies);
}

std::string node_table(const report::Arena& arena) {
  Table table("rrrrrrrrrr", {"NODE", "ARENA", "GROWN", "METADATA", "LIVE", "CACHED", "FREE", "PEAK",
                             "LARGEST FREE", "SPILLS"});
  const auto add = [&](const std::string& name, const report::Node& node) {
    table.add({name, format_size(node.arena_bytes), format_size(node.grown_bytes),
               format_size(node.metadata_bytes), format_size(node.bytes.live),
               format_size(node.bytes.cached), format_size(node.bytes.free),
               format_size(node.bytes.peak), format_size(node.largest_free_run),
               to_string(node.spills)});
  };
  for (const report::Node& node : arena.nodes) add(to_string(node.id), node);
  if (arena.nodes.size() > 1) add("all", arena.total);
  return table.text();
}

// Here and below, rows that were never used are left out.
std::string core_table(const report::Arena& arena) {
  Table table("rrrrrrr", {"CORE", "NODE", "CACHED", "HOME", "HOME FREE", "REFILLS", "FLUSHES"});
  for (const report::Core& core : arena.cores) {
    if (core.refills + core.flushes + core.cached_bytes + core.home_bytes == 0) continue;
    table.add({to_string(core.cpu), to_string(core.node), format_size(core.cached_bytes),
               format_size(core.home_bytes), format_size(core.home_free_bytes),
               to_string(core.refills), to_string(core.flushes)});
  }
  return table.text();
}

std::string class_table(const report::Arena& arena) {
  Table table("rrrrrr", {"CLASS", "BLOCKS", "LIVE", "CACHED", "FREE", "PEAK"});
  for (const auto& [size, bytes] : arena.classes) {
    if (bytes.peak == 0 || size == 0) continue;
    table.add({format_size(size), to_string(bytes.live / size), format_size(bytes.live),
               format_size(bytes.cached), format_size(bytes.free), format_size(bytes.peak)});
  }
  table.add(
      {"large", to_string(arena.large_blocks), format_size(arena.large_bytes), "-", "-", "-"});
  return table.text();
}

std::string repeat(char mark, size_t count, Colour colour) {
  return count == 0 ? "" : paint(std::string(count, mark), colour);
}

std::string bar(const report::Node& node, size_t width) {
  const double whole = std::max<double>(node.arena_bytes + node.grown_bytes, 1);
  const auto cells_to = [&](uint64_t bytes) {
    return static_cast<size_t>(std::lround(std::min(bytes / whole, 1.0) * width));
  };
  const size_t metadata = cells_to(node.metadata_bytes);
  const size_t live = std::max(metadata, cells_to(node.metadata_bytes + node.bytes.live));
  const size_t cached =
      std::max(live, cells_to(node.metadata_bytes + node.bytes.live + node.bytes.cached));
  return fmt::format(
      "node {:<2}[{}{}{}{}]\n{:{}}live {}, cached {}, free {}, peak {} of {}\n", node.id,
      repeat('m', metadata, Colour::kFaint), repeat('#', live - metadata, Colour::kGreen),
      repeat('+', cached - live, Colour::kCyan), repeat('.', width - cached, Colour::kFaint), "",
      kMargin, format_size(node.bytes.live), format_size(node.bytes.cached),
      format_size(node.bytes.free), format_size(node.bytes.peak), format_size(node.arena_bytes));
}

// One character for each `scale` SuperSlabs.
std::string map(const char* label, std::span<const uint8_t> occupancy, size_t scale, size_t width,
                Colour colour) {
  std::string marks;
  for (size_t first = 0; first < occupancy.size(); first += scale) {
    const auto cell = occupancy.subspan(first, std::min(scale, occupancy.size() - first));
    const size_t used = std::accumulate(cell.begin(), cell.end(), size_t{0});
    marks += ".123456789#"[used == 0 ? 0
                                     : std::max<size_t>(
                                           used * 10 / (cell.size() * kSlabsPerSuperSlab), 1)];
  }
  std::string text;
  for (size_t first = 0; first < marks.size(); first += width) {
    text += fmt::format("  {:{}}{}\n", first == 0 ? label : "", kMargin - 2,
                        paint(marks.substr(first, width), colour));
  }
  return text;
}

std::string picture_at(size_t scale, const Process& process, size_t width) {
  std::string text = title(process);
  for (const report::Arena& arena : process.arenas) {
    text += summary(arena) + '\n';
    for (const report::Node& node : arena.nodes) {
      text += bar(node, width) + map("arena", node.occupancy, scale, width, Colour::kGreen) +
              map("grown", node.grown_occupancy, scale, width, Colour::kYellow) + '\n';
    }
  }
  return text + fmt::format(
                    "bar: m metadata, # live, + cached, . free\n"
                    "map: {} a cell; . empty, 1-9 tenths in use, # full\n",
                    count_of(scale, "SuperSlab"));
}

std::string describe_plan(const config::Plan& plan) {
  std::vector<std::string> parts;
  for (const auto& [node, pages] : plan) parts.push_back(fmt::format("{}:{}", node, pages));
  return fmt::to_string(fmt::join(parts, ","));
}

}  // namespace

std::string describe(const Process& process) {
  std::string text = title(process);
  for (const report::Arena& arena : process.arenas) {
    if (&arena != &process.arenas.front()) text += '\n';
    text += fmt::format("{}\n{}\n{}\n{}", summary(arena), node_table(arena), core_table(arena),
                        class_table(arena));
  }
  return text;
}

std::string describe(const DaemonView& daemon) {
  Table table("lrllrllrr",
              {"ARENA", "SIZE", "NODE:PAGES", "STATE", "PID", "USER", "COMMAND", "LIVE", "GROWN"});
  std::string problems;
  for (const lease::ArenaStatus& arena : daemon.status.arenas) {
    for (const lease::InstanceStatus& instance : arena.instances) {
      const size_t pages = config::total_pages(instance.plan);
      std::vector<std::string> row = {printable(arena.name), format_size(pages * kHugePage),
                                      describe_plan(instance.plan), printable(instance.state)};
      if (instance.state == "filling" && pages != 0) {
        row.back() += fmt::format(" {}%", instance.filled_pages * 100 / pages);
      } else if (const Process* holder = daemon.holder_of(instance)) {
        const auto held = std::ranges::find(holder->arenas, arena.name, &report::Arena::name);
        const report::Node total = held != holder->arenas.end() ? held->total : report::Node();
        row.insert(row.end(),
                   {to_string(holder->pid), printable(instance.user), printable(holder->command),
                    format_size(total.bytes.live), format_size(total.grown_bytes)});
      } else if (instance.state == "leased") {
        row.insert(row.end(), {to_string(instance.pid), printable(instance.user), "?", "?", "?"});
      }
      table.add(std::move(row));
      if (!instance.problem.empty()) {
        problems += '\n' + paint(printable(instance.problem), Colour::kRed) + '\n';
      }
    }
  }
  return fmt::format("hugeslabd {} at {}, serving {}\n\n{}{}", daemon.status.pid, daemon.socket,
                     printable(daemon.status.config_path),
                     table.empty() ? "It has no reserved arena.\n" : table.text(), problems);
}

std::string picture(const Process& process, size_t columns, size_t rows) {
  const size_t width = std::max<size_t>(columns, 2 * kMargin) - kMargin - 1;
  size_t longest = 0;
  for (const report::Arena& arena : process.arenas) {
    for (const report::Node& node : arena.nodes) {
      longest = std::max({longest, node.occupancy.size(), node.grown_occupancy.size()});
    }
  }
  for (size_t scale = 1;; scale *= 2) {
    std::string text = picture_at(scale, process, width);
    const size_t lines = std::ranges::count(text, '\n');
    if (lines <= rows || scale * width >= longest) return text;
  }
}

}  // namespace hugeslab::cli
