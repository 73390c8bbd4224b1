#include "host.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <vector>

#include "os/error.hpp"
#include "os/file.hpp"

namespace hugeslab::bench {
namespace {

std::atomic<size_t> scratch_bytes;

// Last first: CPU 0 tends to take the interrupts.
const std::vector<unsigned>& given_cpus() {
  static const auto cpus = [] {
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0) throw_errno("sched_getaffinity");
    std::vector<unsigned> found;
    for (unsigned cpu = CPU_SETSIZE; cpu-- > 0;) {
      if (CPU_ISSET(cpu, &set)) found.push_back(cpu);
    }
    return found;
  }();
  return cpus;
}

void confine(std::span<const unsigned> cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) throw_errno("sched_setaffinity");
}

}  // namespace

void fail(const char* why) {
  std::fprintf(stderr, "loads: %s\n", why);
  _exit(1);
}

unsigned use_cpus(unsigned count) {
  count = std::min<size_t>(count, given_cpus().size());
  confine(std::span(given_cpus()).first(count));
  return count;
}

void pin(unsigned index) { confine({&given_cpus()[index % given_cpus().size()], 1}); }

void* map_scratch(size_t bytes) {
  // A large table gets huge pages, or its TLB misses would blur the allocators' own.
  const size_t unit = bytes >= kHugePage / 4 ? kHugePage : getpagesize();
  bytes = round_up(bytes, unit);
  void* mapping =
      mmap(nullptr, bytes + unit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw_errno("mapping the harness's tables");
  void* start = reinterpret_cast<void*>(round_up(reinterpret_cast<size_t>(mapping), unit));
  if (unit == kHugePage) madvise(start, bytes, MADV_HUGEPAGE);
  scratch_bytes += bytes;
  return std::memset(start, 0, bytes);
}

size_t peak_resident_bytes() {
  // Not getrusage, whose peak is inherited from the parent.
  const auto status = os::read_file("/proc/self/status", 16 * KiB);
  if (!status) throw_errno("/proc/self/status");
  constexpr std::string_view kField = "VmHWM:";
  return std::stoull(status->substr(status->find(kField) + kField.size())) * KiB - scratch_bytes;
}

void hold(const char* line) {
  std::puts(line);
  std::fflush(stdout);
  char reply = 0;
  if (read(STDIN_FILENO, &reply, 1) < 0) throw_errno("waiting for the driver");
}

}  // namespace hugeslab::bench
