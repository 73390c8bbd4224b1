#include "profile/reader.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "os/units.hpp"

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
  require(size_t{table.count} * std::max<size_t>(table.size, sizeof(Entry)) <= kMaxTableBytes);
  std::vector<char> raw(size_t{table.count} * table.size);
  reader(table.address, raw.data(), raw.size());
  std::vector<Entry> entries(table.count);
  for (size_t index = 0; index < entries.size(); ++index) {
    std::memcpy(&entries[index], raw.data() + index * table.size,
                std::min<size_t>(table.size, sizeof(Entry)));
  }
  return entries;
}

Header read_header(const Reader& reader, uint64_t address) {
  Header header = {};
  if (address != 0) reader(address, &header, offsetof(Header, started_ns));
  if (header.version == 0) {
    throw Error(
        "its profiler is off. Start it with `hugeslab run --profile`, or set "
        "profile = \"512KiB\" in its arena and restart it.",
        ENODATA);
  }
  if (header.version != kVersion) {
    throw Error("its profile is of version " + std::to_string(header.version) +
                    ". Use the hugeslab command that came with its library.",
                EPROTO);
  }
  return copy<Header>(reader, {address, 1, header.size})[0];
}

}  // namespace

Snapshot read(const Reader& reader, uint64_t address) {
  Snapshot snapshot = {read_header(reader, address), {}, {}};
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
