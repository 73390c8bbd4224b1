#include "cli/status/views.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <span>
#include <sstream>

#include "cli/common/text.hpp"

namespace hugeslab::cli {
namespace {

using config::format_size;
using std::to_string;

constexpr size_t kSlabsPerSuperSlab = 32;
constexpr size_t kMargin = 8;           // of the bars and maps, for their labels
constexpr size_t kLowRoomPercent = 15;  // as in the alert
constexpr size_t kUnfolded = SIZE_MAX;

// Whatever breaks a promise stands out.
Piece alarm_if(bool wrong, std::string text) {
  return {std::move(text), wrong ? std::optional(Colour::kYellow) : std::nullopt};
}

std::string warning(const std::string& sentences, size_t columns) {
  if (columns == kUnfolded) return paint(sentences, Colour::kYellow) + '\n';
  std::vector<Piece> words;
  std::istringstream stream(sentences);
  for (std::string word; stream >> word;) words.push_back(alarm_if(true, word));
  return fold(words, "", columns);
}

std::string warnings(const Findings& findings, size_t columns) {
  std::string text;
  for (const Finding& finding : findings) {
    text += warning("warning: " + finding.text, columns);
    text += warning("fix: " + os::one_line(finding.fix), columns);
  }
  return text;
}

std::string heading(const Health& health, size_t columns) {
  const Process& process = health.process;
  std::vector<Piece> memory = {{fmt::format("page faults {} ({} major)", health.stat.page_faults,
                                            health.stat.major_faults)}};
  if (health.resident) {
    memory.push_back({"on small pages " + format_size(health.resident->small_page_bytes)});
    memory.push_back({"locked " + format_size(health.resident->locked_bytes)});
  }
  return fold({{fmt::format("process {} ({})", process.pid, printable(process.command)),
                Colour::kBold},
               {"library " + printable(process.version)}},
              ",", columns) +
         fold(memory, ",", columns) + warnings(findings_of(health), columns);
}

std::string local_time(uint64_t time) {
  const time_t seconds = static_cast<uint32_t>(time);
  tm local = {};
  char text[64];
  return {text, strftime(text, sizeof text, "%F %T %Z", localtime_r(&seconds, &local))};
}

// Levels have their place in the tables. The other figures go by their names.
void add_events(std::vector<Piece>& pieces, const auto& figures) {
  using report::Figure;
  figures.for_each([&](const Figure& figure, uint64_t value) {
    std::string name(figure.name);
    std::ranges::replace(name, '_', ' ');
    const std::string stem = name.substr(0, name.rfind(' '));
    if (figure.kind == Figure::kCount || figure.kind == Figure::kAlarm) {
      const bool wrong = figure.kind == Figure::kAlarm && value != 0;
      pieces.push_back(alarm_if(wrong, fmt::format("{} {}", name, value)));
    } else if (figure.kind == Figure::kTime && value != 0) {
      pieces.push_back({fmt::format("{} {}", stem, local_time(value))});
    } else if (figure.kind == Figure::kDuration && value != 0) {
      pieces.push_back({fmt::format("{} {:.2f} ms", stem, static_cast<double>(value) / 1e6)});
    }
  });
}

std::string sharing(const std::string& arena, const std::vector<Holder>& holders, size_t columns) {
  std::vector<Piece> names;
  for (const auto& [pid, command] : holders) {
    const auto lead =
        names.empty() ? fmt::format("{} is shared, and held by ", printable(arena)) : "";
    names.push_back(
        {fmt::format("{}{} ({})", lead, pid, command.empty() ? "?" : printable(command))});
  }
  return fold(names, ",", columns);
}

std::string summary(const Health& health, const report::Arena& arena, size_t columns) {
  const uint64_t split = health.split_bytes[&arena - health.process.arenas.data()];
  const report::Totals& total = arena.total;
  std::string text =
      fold({{fmt::format("arena {}: backing {}", printable(arena.name), printable(arena.backing))},
            {split == 0 ? format_size(arena.page_size) + " pages"
                        : format_size(split) + " split into small pages"},
            {printable(arena.front) + " front"},
            {"when_full = " + printable(arena.when_full)}},
           ",", columns);
  if (!arena.fallback.empty()) {
    text += warning("fell back: " + printable(arena.fallback), columns);
  } else if (arena.is_child) {
    text += "a private child, which has no huge pages of its own\n";
  }
  if (arena.shared_inode != 0) {
    text += sharing(arena.name, holders_of(arena.shared_inode), columns) +
            fmt::format("a kill loses at most {} for each thread inside a call\n",
                        format_size(kMostLostBytes));
  }
  std::vector<Piece> figures = {
      alarm_if(total.room_bytes < total.arena_bytes * kLowRoomPercent / 100,
               fmt::format("room {} ({}%)", format_size(total.room_bytes),
                           total.room_bytes * 100 / std::max<uint64_t>(total.arena_bytes, 1))),
      alarm_if(total.grown_bytes != 0, "grown " + format_size(total.grown_bytes))};
  add_events(figures, total);
  add_events(figures, arena.history);
  return text + fold(figures, ",", columns);
}

std::string node_table(const report::Arena& arena) {
  Table table("rrrrrrrrrrr", {"NODE", "ARENA", "GROWN", "METADATA", "LIVE", "CACHED", "FREE",
                              "ROOM", "PEAK", "LARGEST FREE", "SPILLS"});
  const auto add = [&](const std::string& name, const report::Totals& node) {
    table.add({name, format_size(node.arena_bytes), format_size(node.grown_bytes),
               format_size(node.metadata_bytes), format_size(node.live_bytes),
               format_size(node.cached_bytes), format_size(node.free_bytes),
               format_size(node.room_bytes), format_size(node.peak_bytes),
               format_size(node.largest_free_run_bytes), to_string(node.remote_spills)});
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
  for (const auto& [size, live, cached, free, peak] : arena.classes) {
    if (peak == 0 || size == 0) continue;
    table.add({format_size(size), to_string(live / size), format_size(live), format_size(cached),
               format_size(free), format_size(peak)});
  }
  table.add({"large", to_string(arena.total.large_blocks), format_size(arena.total.large_bytes),
             "-", "-", "-"});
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
  const size_t live = std::max(metadata, cells_to(node.metadata_bytes + node.live_bytes));
  const size_t cached =
      std::max(live, cells_to(node.metadata_bytes + node.live_bytes + node.cached_bytes));
  return fmt::format("node {:<2}[{}{}{}{}]\n", node.id, repeat('m', metadata, Colour::kFaint),
                     repeat('#', live - metadata, Colour::kGreen),
                     repeat('+', cached - live, Colour::kCyan),
                     repeat('.', width - cached, Colour::kFaint)) +
         fold({{"live " + format_size(node.live_bytes)},
               {"cached " + format_size(node.cached_bytes)},
               {"free " + format_size(node.free_bytes)},
               {"room " + format_size(node.room_bytes)},
               {"peak " + format_size(node.peak_bytes)},
               {"size " + format_size(node.arena_bytes)}},
              ",", kMargin + width + 1, kMargin);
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

std::string picture_at(size_t scale, const Health& health, size_t width) {
  const size_t columns = kMargin + width + 1;
  std::string text = heading(health, columns);
  for (const report::Arena& arena : health.process.arenas) {
    text += summary(health, arena, columns) + '\n';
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
  return fmt::format("{}{}", fmt::join(parts, ","), plan.page_size == GiB ? " of 1 GiB" : "");
}

}  // namespace

std::string describe(const Health& health) {
  const Process& process = health.process;
  std::string text = heading(health, kUnfolded);
  for (const report::Arena& arena : process.arenas) {
    if (&arena != &process.arenas.front()) text += '\n';
    text += fmt::format("{}\n{}\n{}\n{}", summary(health, arena, kUnfolded), node_table(arena),
                        core_table(arena), class_table(arena));
  }
  return text;
}

std::string describe(const DaemonView& daemon, const Findings& findings) {
  Table table("lrllrllrrrl", {"ARENA", "SIZE", "NODE:PAGES", "STATE", "PID", "USER", "COMMAND",
                              "LIVE", "GROWN", "ROOM", "VERSION"});
  std::string shared;
  std::string problems;
  for (const lease::ArenaStatus& arena : daemon.status.arenas) {
    for (const lease::InstanceStatus& instance : arena.instances) {
      const size_t pages = config::total_pages(instance.plan);
      std::vector<std::string> row = {printable(arena.name), format_size(instance.plan.bytes()),
                                      describe_plan(instance.plan), printable(instance.state)};
      if (instance.state == "filling" && pages != 0) {
        row.back() += fmt::format(" {}%", instance.filled_pages * 100 / pages);
      } else if (const Process* holder = daemon.holder_of(instance)) {
        const auto held = std::ranges::find(holder->arenas, arena.name, &report::Arena::name);
        const auto total = held != holder->arenas.end() ? held->total : report::Totals();
        row.insert(row.end(),
                   {to_string(holder->pid), printable(instance.user), printable(holder->command),
                    format_size(total.live_bytes), format_size(total.grown_bytes),
                    format_size(total.room_bytes), printable(holder->version)});
      } else if (instance.state == "leased") {
        row.insert(row.end(),
                   {to_string(instance.pid), printable(instance.user), "?", "?", "?", "?", "?"});
      }
      table.add(std::move(row));
      if (instance.sharing) shared += sharing(arena.name, holders_of(instance), kUnfolded);
      if (!instance.problem.empty()) {
        problems += '\n' + paint(printable(instance.problem), Colour::kRed) + '\n';
      }
    }
  }
  if (!shared.empty()) problems.insert(0, '\n' + shared);
  if (!findings.empty()) problems += '\n' + warnings(findings, kUnfolded);
  return fmt::format("hugeslabd {} at {}, serving {}\n\n{}{}", daemon.status.pid,
                     printable(daemon.socket), printable(daemon.status.config_path),
                     table.empty() ? "It has no reserved arena.\n" : table.text(), problems);
}

std::string picture(const Health& health, size_t columns, size_t rows) {
  const size_t width = std::max<size_t>(columns, 2 * kMargin) - kMargin - 1;
  size_t longest = 0;
  for (const report::Arena& arena : health.process.arenas) {
    for (const report::Node& node : arena.nodes) {
      longest = std::max({longest, node.occupancy.size(), node.grown_occupancy.size()});
    }
  }
  for (size_t scale = 1;; scale *= 2) {
    std::string text = picture_at(scale, health, width);
    const size_t lines = std::ranges::count(text, '\n');
    if (lines <= rows || scale * width >= longest) return text;
  }
}

}  // namespace hugeslab::cli
