#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "cli/common/text.hpp"
#include "cli/profile/views.hpp"

namespace hugeslab::cli {
namespace {

// Sites that pin memory are small by every other measure, so they get a list of their own once
// they pin more than this share of the live bytes.
constexpr double kNotablePinning = 0.1;
constexpr size_t kPinningSites = 3;

using Sites = std::vector<std::pair<Stack, Values>>;

Sites largest(const Profile& profile, Measure measure, size_t count, size_t depth) {
  std::map<Stack, Values> merged;
  for (const auto& [stack, values] : profile.sites) {
    merged[{stack.begin(), stack.begin() + std::min(depth, stack.size())}].add(values);
  }
  Sites sites(merged.begin(), merged.end());
  std::erase_if(sites, [&](const auto& site) { return site.second[measure] <= 0; });
  std::ranges::sort(sites, std::greater(),
                    [&](const auto& site) { return std::tie(site.second[measure], site.first); });
  sites.resize(std::min(count, sites.size()));
  return sites;
}

std::vector<std::string> lines_of(const Stack& stack, Symbols& symbols) {
  if (stack.empty()) return {kNoStack};
  std::vector<std::string> lines;
  for (const uint64_t address : stack) {
    const Symbols::Location& location = symbols.locate(address);
    for (size_t index = 0; std::string & label : location.labels()) {
      if (index < location.functions.size() && location.functions[index].line != 0) {
        const Symbols::Function& function = location.functions[index];
        label += paint(
            fmt::format("  {}:{}", printable(basename(function.source.c_str())), function.line),
            Colour::kFaint);
      }
      lines.push_back(lines.empty() ? label : "  " + label);
      ++index;
    }
  }
  return lines;
}

std::string table_of(const Sites& sites, Symbols& symbols, Measure measure) {
  const Measure blocks = measure == kAllocObjects ? kAllocObjects : kInuseObjects;
  Table table("rrrrl", {"LIVE", blocks == kInuseObjects ? "BLOCKS" : "CALLS", "ALLOCATED", "PINNED",
                        "SITE AND ITS CALLERS"});
  for (const auto& [stack, values] : sites) {
    std::vector<std::string> row = {values.text(kInuseSpace), values.text(blocks),
                                    values.text(kAllocSpace), values.text(kPinnedSpace), ""};
    for (const std::string& line : lines_of(stack, symbols)) {
      row.back() = line;
      table.add(std::exchange(row, std::vector<std::string>(row.size())));
    }
  }
  return fmt::format("\nBy {}:{}", kMeasureNames[measure].words,
                     table.empty() ? " no site has any.\n" : '\n' + table.text(2));
}

}  // namespace

std::string top_sites(const Profile& profile, Symbols& symbols, Measure measure, size_t count,
                      size_t depth) {
  const Values total = profile.total();
  std::string text =
      fmt::format("{}\nlive {} in {} blocks, allocated {}, pinned in sparse slabs {}\n",
                  profile.title(), total.text(kInuseSpace), total.text(kInuseObjects),
                  total.text(kAllocSpace), total.text(kPinnedSpace));
  text += table_of(largest(profile, measure, count, depth), symbols, measure);
  if (measure == kInuseSpace &&
      total[kPinnedSpace] > std::max(kNotablePinning * total[kInuseSpace], 0.0)) {
    text += table_of(largest(profile, kPinnedSpace, std::min(count, kPinningSites), depth), symbols,
                     kPinnedSpace);
  }
  return text;
}

}  // namespace hugeslab::cli
