#include "profile/reader.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "os/units.hpp"
#include "profile/refusal.hpp"

namespace hugeslab::profile {
namespace {

// Beyond any real table. They bound the work that a damaged header can cause.
constexpr size_t kMaxTableBytes = 256 * MiB;
constexpr size_t kMaxSites = 256 * KiB;

void require(bool holds) {
  if (!holds) throw Error("its profile is damaged.", EBADMSG);
}

template <class Entry>
std::vector<Entry> copy(const Reader& reader, const Table& table) {
  require(table.count <= kMaxTableBytes / sizeof(Entry));
  std::vector<Entry> entries(table.count);
  if (!entries.empty()) reader(table.address, entries.data(), entries.size() * sizeof(Entry));
  return entries;
}

}  // namespace

Header read_header(const Reader& reader, uint64_t address) {
  const Header header = copy<Header>(reader, {address, 1})[0];
  if (header.request.ticket == 0) return header;
  Header as_asked = {};
  as_asked.request = header.request;
  as_asked.request.refusal = 0;
  as_asked.is_on = header.request.interval != 0 ? 1 : 0;
  as_asked.interval = header.request.interval;
  as_asked.started_ns = header.request.started_ns;
  return as_asked;
}

void require_on(const Header& header) {
  if (header.is_on != 0) return;
  if (header.request.refusal != 0) throw Error(explain(header.request.refusal) + '.', ENODATA);
  throw Error(
      "its profiler is off. Turn it on with --start, or from the process's start with "
      "`hugeslab run --profile`.",
      ENODATA);
}

Snapshot read(const Reader& reader, uint64_t address) {
  Snapshot snapshot = {read_header(reader, address), {}, {}};
  require_on(snapshot.header);
  const Header& header = snapshot.header;
  require(header.sites.count <= kMaxSites && header.addresses.count == header.samples.count);

  // Each table is copied before those that it refers to. A sample counts if its slot had the same
  // address before and after.
  const auto before = copy<uint64_t>(reader, header.addresses);
  const auto samples = copy<Sample>(reader, header.samples);
  const auto after = copy<uint64_t>(reader, header.addresses);
  const auto sites = copy<Site>(reader, header.sites);
  const auto frames = copy<uint64_t>(reader, header.frames);

  constexpr size_t kUnused = SIZE_MAX;
  std::vector<size_t> place(sites.size(), kUnused);
  for (size_t index = 0; index < sites.size(); ++index) {
    const Site& site = sites[index];
    if (site.allocated.parts == 0 && site.live.parts == 0) continue;
    require(site.depth <= 4 * kMaxDepth && size_t{site.first_frame} + site.depth <= frames.size());
    const auto first = frames.begin() + site.first_frame;
    place[index] = snapshot.sites.size();
    snapshot.sites.push_back({{first, first + site.depth}, site.live, site.allocated});
  }
  for (size_t slot = 0; slot < samples.size(); ++slot) {
    const Sample& sample = samples[slot];
    if (before[slot] <= kChanging || before[slot] != after[slot]) continue;
    require(sample.site < place.size());
    if (place[sample.site] == kUnused) continue;
    snapshot.blocks.push_back({before[slot], sample.parts, place[sample.site]});
  }
  return snapshot;
}

}  // namespace hugeslab::profile
