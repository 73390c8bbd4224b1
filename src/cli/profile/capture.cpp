#include "cli/profile/capture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>

#include "cli/common/text.hpp"
#include "cli/inspect/inspect.hpp"
#include "os/error.hpp"
#include "profile/reader.hpp"

namespace hugeslab::cli {
namespace {

using profile::kPartsPerBlock;
using profile::Snapshot;

int64_t blocks_in(const profile::Amount& amount) {
  return (amount.parts + kPartsPerBlock / 2) / kPartsPerBlock;
}

// For each site. The blocks of a run that is at most half full share the blame for its free bytes.
std::vector<double> pinned_bytes(const Target& target, const Snapshot& snapshot) {
  std::vector<double> pinned(snapshot.sites.size());
  std::vector<uint64_t> addresses(snapshot.blocks.size());
  std::ranges::transform(snapshot.blocks, addresses.begin(), &Snapshot::Block::address);
  const std::vector<report::Run> runs = report::read_runs(target.reader, target.block, addresses);
  for (size_t index = 0; index < runs.size(); ++index) {
    const auto& [block_size, blocks, free_blocks] = runs[index];
    if (free_blocks >= blocks || 2 * free_blocks < blocks) continue;
    const double share = static_cast<double>(free_blocks * block_size) / (blocks - free_blocks);
    pinned[snapshot.blocks[index].site] += share * snapshot.blocks[index].parts / kPartsPerBlock;
  }
  return pinned;
}

// Where the allocator is linked into the program, only names tell its frames from the program's.
bool is_allocator(const Symbols::Location& location) {
  constexpr std::string_view kEntryPoints[] = {
      "malloc",   "calloc", "realloc", "reallocarray", "aligned_alloc", "posix_memalign",
      "memalign", "valloc", "pvalloc", "mallocx",      "rallocx",       "xallocx"};
  if (location.functions.empty()) return false;
  const std::string& name = location.functions.back().name;
  return name.starts_with("hugeslab::") || name.starts_with("hugeslab_") ||
         name.starts_with("operator new") || std::ranges::count(kEntryPoints, name) != 0;
}

Stack stack_of(const Snapshot::Site& site, Symbols& symbols) {
  Stack stack;
  for (const uint64_t& return_address : site.stack) {
    const uint64_t call = return_address - 1;
    const bool is_last = &return_address == &site.stack.back();
    if (!stack.empty() || is_last || !is_allocator(symbols.locate(call))) stack.push_back(call);
  }
  return stack;
}

std::vector<std::string> warnings_of(const profile::Header& header) {
  std::vector<std::string> warnings;
  const auto note = [&](uint64_t count, const char* text) {
    if (count != 0) warnings.push_back(fmt::format(fmt::runtime(text), count_of(count, "sample")));
  };
  note(header.untracked,
       "the sample table was full, and dropped {}: live figures are too low. Set a larger "
       "`profile`.");
  note(header.shortened,
       "the stack table is nearly full, and kept only the innermost frames of {}.");
  note(header.unfiled,
       "the stack table is full, and kept no stack for {}. Restart the process to empty it.");
  if (header.paused != 0)
    warnings.emplace_back(
        "the program has paused sampling with prof.active: newer blocks are missing.");
  return warnings;
}

void warn_of_unreadable_files(Profile& profile, Symbols& symbols) {
  std::set<std::string> paths;
  for (const auto& [stack, values] : profile.sites) {
    for (const uint64_t address : stack) {
      const Symbols::Mapping* const mapping = symbols.locate(address).mapping;
      if (mapping != nullptr && !mapping->is_readable) paths.insert(mapping->path);
    }
  }
  for (const std::string& path : paths) {
    profile.warnings.push_back(fmt::format(
        "{} has been replaced or can't be read, so its functions have no names. Run this as root.",
        printable(path)));
  }
}

Snapshot read_snapshot(const Target& target) {
  try {
    return profile::read(target.reader, report::find_profile(target.reader, target.block));
  } catch (const Error& error) {
    if (error.code() != ENODATA && error.code() != EBADMSG && error.code() != EPROTO) throw;
    throw Error(fmt::format("can't profile process {}: {}", target.pid, error.what()),
                error.code());
  }
}

}  // namespace

Capture capture(pid_t pid) {
  const Target target = find_target(pid);
  const Snapshot snapshot = read_snapshot(target);
  const std::vector<double> pinned = pinned_bytes(target, snapshot);
  Profile profile = {
      .pid = target.pid,
      .command = target.command,
      .identity = fmt::format("{}, started {}", target.pid, snapshot.header.started_ns),
      .interval = snapshot.header.interval,
      .time_ns = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1),
      .sites = {},
      .warnings = warnings_of(snapshot.header)};

  auto symbols = std::make_unique<Symbols>(target.thread, target.maps);
  for (size_t index = 0; index < snapshot.sites.size(); ++index) {
    const Snapshot::Site& site = snapshot.sites[index];
    Values values = {};
    values[kAllocObjects] = blocks_in(site.allocated);
    values[kAllocSpace] = site.allocated.bytes;
    values[kInuseObjects] = blocks_in(site.live);
    values[kInuseSpace] = site.live.bytes;
    values[kPinnedSpace] = std::llround(pinned[index]);
    profile.sites[stack_of(site, *symbols)].add(values);
  }
  warn_of_unreadable_files(profile, *symbols);
  return {std::move(profile), std::move(symbols)};
}

}  // namespace hugeslab::cli
