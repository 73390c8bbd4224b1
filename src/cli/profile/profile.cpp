#include "cli/profile/profile.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/common/text.hpp"
#include "config/values.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {

void Values::add(const Values& other, int sign) {
  // Unsigned, since the process or the file may give any number.
  for (size_t measure = 0; measure < size(); ++measure) {
    at(measure) = at(measure) + sign * static_cast<uint64_t>(other[measure]);
  }
}

std::string Values::text(Measure measure) const {
  const int64_t value = at(measure);
  if (!kMeasureNames[measure].is_bytes) return std::to_string(value);
  return value < 0 ? '-' + config::format_size(-static_cast<uint64_t>(value))
                   : config::format_size(value);
}

void Profile::subtract(const Profile& earlier) {
  if (earlier.identity != identity) {
    throw Error(
        fmt::format("the earlier profile is of another process, or process {} has started "
                    "again since. Compare such files with `go tool pprof -diff_base`.",
                    pid));
  }
  for (const auto& [stack, values] : earlier.sites) sites[stack].add(values, -1);
  std::erase_if(sites, [](const auto& site) { return site.second == Values(); });
  growth_ns = std::max<int64_t>(time_ns - earlier.time_ns, 1);
}

Values Profile::total() const {
  Values total = {};
  for (const auto& [stack, values] : sites) total.add(values);
  return total;
}

std::string Profile::title() const {
  return fmt::format("process {} ({}){}, a sample in every {}", pid, printable(command),
                     growth_ns != 0 ? fmt::format(", growth in {:.1f} s", growth_ns / 1e9) : "",
                     config::format_size(interval));
}

}  // namespace hugeslab::cli
