// fork_pause MIB THREADS: how long a fork keeps other threads from running, beside a plain copy of
// as many bytes as the slabs in use have. One of those threads watches the clock, and the rest
// sleep. $HUGESLAB_CONFIG must give malloc an arena of pool pages with room for MIB.
#include <err.h>
#include <hugeslab/hugeslab.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kRounds = 15;

std::atomic<double> longest_gap;

[[noreturn]] void watch_the_clock() {
  for (auto before = Clock::now();;) {
    const auto now = Clock::now();
    const double gap = Milliseconds(now - before).count();
    if (gap > longest_gap) longest_gap = gap;
    before = now;
  }
}

hugeslab_stats figures() {
  hugeslab_stats stats = {};
  if (hugeslab_arena_stats(hugeslab_malloc_arena(), &stats, sizeof stats) != 0) {
    errx(1, "hugeslab does not serve malloc");
  }
  return stats;
}

double pause_of_a_fork() {
  const uint64_t copies = figures().fork_copies;
  longest_gap = 0;
  const pid_t child = fork();
  if (child == 0) _exit(0);
  if (child < 0 || waitpid(child, nullptr, 0) != child) err(1, "fork");
  usleep(10'000);
  const hugeslab_stats after = figures();
  if (after.fork_copies != copies + 1 || after.grown_bytes != 0) {
    errx(1,
         "the data is not all on pool pages (backing %s). Set HUGESLAB_CONFIG to a file with a "
         "reserved or hugetlb arena that has room for it.",
         after.backing);
  }
  return longest_gap;
}

// The best case for a copy: they are there already, and no fork touches them.
char* huge_pages(size_t bytes) {
  void* const pages =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) err(1, "mmap");
  madvise(pages, bytes, MADV_HUGEPAGE);
  madvise(pages, bytes, MADV_DONTFORK);
  return static_cast<char*>(std::memset(pages, 'p', bytes));
}

double median_of(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const long mebibytes = argc == 3 ? std::strtol(argv[1], nullptr, 10) : 0;
  const long threads = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (mebibytes < 1 || threads < 1) errx(2, "usage: fork_pause MIB THREADS");
  static std::vector<char> data;
  data.assign(static_cast<size_t>(mebibytes) << 20, 'd');
  // First, so that it is the first to be held.
  std::thread(watch_the_clock).detach();
  for (long more = threads - 1; more > 0; --more) std::thread(pause).detach();

  const size_t bytes = figures().arena_bytes - figures().room_bytes;
  char* const source = huge_pages(bytes);
  char* const target = huge_pages(bytes);
  std::vector<double> pauses, copies;
  for (int round = 0; round < kRounds; ++round) {
    pauses.push_back(pause_of_a_fork());
    const auto start = Clock::now();
    std::memcpy(target, source, bytes);
    copies.push_back(Milliseconds(Clock::now() - start).count());
  }
  const double paused = median_of(pauses), copied = median_of(copies);
  std::printf("%zu MiB in use: pause %.2f ms (longest %.2f), plain copy %.2f ms, ratio %.2f\n",
              bytes >> 20, paused, std::ranges::max(pauses), copied, paused / copied);
}
