#include "profile/tables.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "os/memory.hpp"
#include "profile/chance.hpp"

namespace hugeslab::profile {
namespace {

constexpr size_t kSites = 32 * KiB;
constexpr size_t kFrames = 384 * KiB;
constexpr size_t kMinSlots = 64 * KiB;
constexpr size_t kMaxSlots = 4 * MiB;

// An entry lies within this many places of where its hash points. So every search is bounded, and
// a removal needs no tombstone.
constexpr size_t kWindow = 32;

// What a new stack keeps once the tables are crowded. An interpreter's stacks have no end of
// variety, and must leave room for a leak that starts next month.
constexpr size_t kShortDepth = 6;

uint64_t increase(uint64_t& cell, uint64_t amount) {
  return std::atomic_ref(cell).fetch_add(amount, std::memory_order_relaxed);
}

uint64_t bytes_of(const Sample& sample) { return sample.size * sample.parts / kPartsPerBlock; }

void increase(Amount& amount, const Sample& sample, int64_t sign) {
  increase(amount.bytes, sign * bytes_of(sample));
  increase(amount.parts, sign * sample.parts);
}

bool replace(uint64_t& cell, uint64_t expected, uint64_t value) {
  return std::atomic_ref(cell).compare_exchange_strong(expected, value, std::memory_order_acquire);
}

template <class Entry>
Table carve(char*& memory, Entry*& entries, size_t count) {
  entries = reinterpret_cast<Entry*>(memory);
  memory += count * sizeof(Entry);
  return {reinterpret_cast<uintptr_t>(entries), count};
}

}  // namespace

bool Tables::map(size_t expected_samples, bool populate) {
  const size_t slots = std::clamp(4 * expected_samples, kMinSlots, kMaxSlots);
  const size_t bytes = sizeof *filter_ + kSites * sizeof *sites_ + kFrames * sizeof *frames_ +
                       slots * (sizeof *addresses_ + sizeof *samples_);
  void* const mapped =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED || (populate && !os::populate(mapped, bytes))) {
    const int code = errno;
    if (mapped != MAP_FAILED) munmap(mapped, bytes);
    errno = code;
    return false;
  }
  char* memory = static_cast<char*>(mapped);
  carve(memory, filter_, 1);
  header.sites = carve(memory, sites_, kSites);
  header.frames = carve(memory, frames_, kFrames);
  header.addresses = carve(memory, addresses_, slots);
  header.samples = carve(memory, samples_, slots);
  return true;
}

uint64_t Tables::site_of(Stack stack) {
  const bool crowded =
      load(header.used_sites) > kSites / 2 || load(header.used_frames) > kFrames * 3 / 4;
  if (const auto site = find_site(stack, !crowded || stack.size() <= kShortDepth)) return *site;
  const auto site = find_site(stack.first(std::min(stack.size(), kShortDepth)), true);
  increase(site ? header.shortened : header.unfiled, 1);
  return site.value_or(0);
}

// The hash stands for the stack: among 32,768 sites, two share one in 10^10 processes.
std::optional<uint64_t> Tables::find_site(Stack stack, bool may_add) {
  uint64_t hash = 0;
  for (const uintptr_t frame : stack) hash = scramble(hash + frame);
  const size_t first = 1 + hash % (kSites - kWindow);
  hash |= 1;
  for (size_t index = first; index < first + kWindow; ++index) {
    Site& site = sites_[index];
    if (load(site.hash) == 0) {
      if (!may_add || load(header.used_frames) + stack.size() > kFrames) return std::nullopt;
      if (replace(site.hash, 0, hash)) {
        increase(header.used_sites, 1);
        const uint64_t first_frame = increase(header.used_frames, stack.size());
        // Another thread took the last frames since the test above: this site stays stackless.
        if (first_frame + stack.size() > kFrames) return index;
        std::ranges::copy(stack, frames_ + first_frame);
        site.first_frame = first_frame;
        store(site.depth, stack.size(), std::memory_order_release);  // for stack_of()
      }
    }
    if (load(site.hash) == hash) return index;
  }
  return std::nullopt;
}

Stack Tables::stack_of(const Site& site) const {
  const uint32_t depth = load(site.depth, std::memory_order_acquire);
  return depth != 0 ? Stack(frames_ + site.first_frame, depth) : Stack();
}

// The block's slot that has this content. Whoever sets an address to kChanging owns that slot's
// Sample, until it releases the next value.
std::optional<size_t> Tables::claim(const void* block, uint64_t content) {
  const uint64_t hash = scramble(reinterpret_cast<uintptr_t>(block)) >> 32;
  const size_t first = hash * (header.addresses.count - kWindow) >> 32;
  for (size_t slot = first; slot < first + kWindow; ++slot) {
    if (load(addresses_[slot]) == content && replace(addresses_[slot], content, kChanging))
      return slot;
  }
  return std::nullopt;
}

void Tables::add(const void* block, const Sample& sample) {
  increase(sites_[sample.site].allocated, sample, 1);
  const auto slot = claim(block, kVacant);
  if (!slot) {
    increase(header.untracked, 1);
    return;
  }
  const auto address = reinterpret_cast<uintptr_t>(block);
  samples_[*slot] = sample;
  increase(sites_[sample.site].live, sample, 1);
  filter_->add(block);
  store(addresses_[*slot], address, std::memory_order_release);
}

void Tables::remove(const void* block) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  if (address <= kChanging || !filter_->may_hold(block)) return;
  if (const auto slot = claim(block, address)) vacate(*slot, block);
}

void Tables::resize(const void* block, size_t size) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  const auto slot = filter_->may_hold(block) ? claim(block, address) : std::nullopt;
  if (!slot) return;
  Sample& sample = samples_[*slot];
  const uint64_t before = bytes_of(sample);
  sample.size = size;
  const uint64_t change = bytes_of(sample) - before;
  increase(sites_[sample.site].live.bytes, change);
  if (bytes_of(sample) > before) increase(sites_[sample.site].allocated.bytes, change);
  store(addresses_[*slot], address, std::memory_order_release);
}

void Tables::vacate(size_t slot, const void* block) {
  increase(sites_[samples_[slot].site].live, samples_[slot], -1);
  filter_->remove(block);
  store(addresses_[slot], kVacant, std::memory_order_release);
}

void Tables::clear() {
  for (size_t slot = 0; slot < header.addresses.count; ++slot) {
    const uint64_t address = load(addresses_[slot]);
    if (address > kChanging && replace(addresses_[slot], address, kChanging)) {
      vacate(slot, reinterpret_cast<const void*>(address));
    }
  }
  for (Site& site : std::span(sites_, kSites)) {
    store(site.allocated.bytes, 0);
    store(site.allocated.parts, 0);
  }
  for (uint64_t* count : {&header.untracked, &header.shortened, &header.unfiled}) store(*count, 0);
}

}  // namespace hugeslab::profile
