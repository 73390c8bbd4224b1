#include "profile/dump.hpp"

#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>

#include "os/file.hpp"
#include "os/log.hpp"
#include "profile/chance.hpp"
#include "profile/exported.hpp"
#include "profile/sampler.hpp"

namespace hugeslab::profile {
namespace {

constexpr size_t kLoggedSites = 5;
constexpr size_t kLoggedFrames = 8;

// What does not fit is cut off.
template <size_t kSize>
class Text {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    length_ += std::vsnprintf(text_ + length_, kSize - length_, format, arguments);
    va_end(arguments);
    length_ = std::min(length_, kSize - 1);
  }
  std::string_view view() const { return {text_, length_}; }
  const char* c_str() const { return text_; }

 private:
  char text_[kSize] = {};
  size_t length_ = 0;
};

bool write_all(const os::Fd& file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), text.data(), text.size()));
    if (written < 0) return false;
    text.remove_prefix(written);
  }
  return true;
}

// jemalloc's files count samples, which their readers scale up by the chance of a block of the
// mean size. So our estimates are scaled down by the same.
struct Counts {
  Counts() = default;
  Counts(const Amount& amount, uint64_t interval) {
    const Wide total = load(amount.bytes);
    const Wide parts = load(amount.parts);
    if (parts == 0) return;
    const uint64_t size = std::max<Wide>((total * kPartsPerBlock + parts / 2) / parts, 1);
    const Wide sampled_parts = parts * chance_of(size, interval) >> 64;
    samples = std::max<Wide>((sampled_parts + kPartsPerBlock / 2) / kPartsPerBlock, 1);
    bytes = samples * size;
  }
  void operator+=(const Counts& other) {
    samples += other.samples;
    bytes += other.bytes;
  }

  uint64_t samples = 0;
  uint64_t bytes = 0;
};

using Record = Text<kMaxDepth * sizeof " 0x0123456789abcdef" + 128>;

void add_counts(Record& record, const Counts& live, const Counts& allocated) {
  record.add("\n  t*: %" PRIu64 ": %" PRIu64 " [%" PRIu64 ": %" PRIu64 "]\n", live.samples,
             live.bytes, allocated.samples, allocated.bytes);
}

bool write_sites(const os::Fd& file) {
  const uint64_t interval = load(header().interval);
  Counts live, allocated;
  for (const Site& site : tables().sites()) {
    live += {site.live, interval};
    allocated += {site.allocated, interval};
  }
  Record head;
  head.add("heap_v2/%" PRIu64, interval);
  add_counts(head, live, allocated);
  return write_all(file, head.view()) &&
         std::ranges::all_of(tables().sites(), [&](const Site& site) {
           if (load(site.allocated.parts) == 0 && load(site.live.parts) == 0) return true;
           const Stack stack = tables().stack_of(site);
           Record record;
           record.add(stack.empty() ? "@ 0x1" : "@");
           // jeprof takes the first address as it is, and steps back from the others.
           for (const uintptr_t& frame : stack)
             record.add(" 0x%" PRIxPTR, frame - (&frame == &stack[0]));
           add_counts(record, {site.live, interval}, {site.allocated, interval});
           return write_all(file, record.view());
         });
}

bool write_mappings(const os::Fd& file) {
  const os::Fd maps(open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC));
  if (!maps) return true;  // a chroot's profile is still good with symbols from elsewhere
  char buffer[4 * KiB];
  for (std::string_view text = "\nMAPPED_LIBRARIES:\n"; !text.empty();) {
    if (!write_all(file, text)) return false;
    const ssize_t got = TEMP_FAILURE_RETRY(read(maps.get(), buffer, sizeof buffer));
    if (got < 0) return false;
    text = {buffer, static_cast<size_t>(got)};
  }
  return true;
}

void log_site(const Site& site) {
  Text<960> line;
  line.add("  %" PRIu64 " KiB in %" PRIu64 " blocks:", load(site.live.bytes) / KiB,
           load(site.live.parts) / kPartsPerBlock);
  const Stack stack = tables().stack_of(site);
  if (stack.empty()) line.add(" (no room for the stack)");
  for (const uintptr_t& frame : stack.first(std::min(stack.size(), kLoggedFrames))) {
    const Place place = place_of(frame - 1);
    line.add("%s %.120s(%.40s+0x%" PRIxPTR ")", &frame == &stack[0] ? "" : " <", place.function,
             place.file, place.offset);
  }
  os::log("%s", line.c_str());
}

}  // namespace

bool dump(const char* path) {
  Text<64> name;
  if (path == nullptr) {
    static std::atomic<unsigned> unnamed_dumps;
    const unsigned number = unnamed_dumps++;
    name.add("%s.%d.%u.m%u.heap", kDumpPrefix, getpid(), number, number);
    path = name.c_str();
  }
  int cancel_state = 0;  // mallctl is no cancellation point
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  bool written = false;
  if (const os::Fd file(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644)); file) {
    written = write_sites(file) && write_mappings(file);
  }
  pthread_setcancelstate(cancel_state, nullptr);
  return written;
}

void log_top_sites(const char* event) {
  struct Rank {
    uint64_t bytes;
    const Site* site;
  };
  Rank top[kLoggedSites] = {};
  for (const Site& site : tables().sites()) {
    Rank rank = {load(site.live.bytes), &site};
    for (Rank& place : top) {
      if (rank.bytes > place.bytes) std::swap(rank, place);
    }
  }
  os::log("at %s, %s", event,
          top[0].site != nullptr ? "these sites hold most (`hugeslab profile PID` has more):"
                                 : "no live block is sampled. Is `profile` too large, or paused?");
  for (const Rank& rank : top) {
    if (rank.site != nullptr) log_site(*rank.site);
  }
  if (const uint64_t untracked = load(header().untracked); untracked != 0) {
    os::log("  these are too low: the sample table was full for %" PRIu64 " samples.", untracked);
  }
}

}  // namespace hugeslab::profile
