// fork_pause MIB THREADS: how long a fork keeps another thread from running, beside a plain copy of
// as many bytes. Run it on an arena of pool pages.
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

constexpr int kRounds = 9;

std::atomic<double> longest_gap;

[[noreturn]] void watch_the_clock() {
  for (auto before = Clock::now();;) {
    const auto now = Clock::now();
    const double gap = Milliseconds(now - before).count();
    if (gap > longest_gap) longest_gap = gap;
    before = now;
  }
}

double pause_of_a_fork() {
  longest_gap = 0;
  const pid_t child = fork();
  if (child == 0) _exit(0);
  if (child < 0 || waitpid(child, nullptr, 0) != child) std::exit(1);
  usleep(10'000);
  return longest_gap;
}

template <class Measure>
double median_of(Measure measure) {
  std::vector<double> samples(kRounds);
  std::ranges::generate(samples, measure);
  std::ranges::sort(samples);
  return samples[kRounds / 2];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::fputs("usage: fork_pause MIB THREADS\n", stderr), 2;
  const size_t bytes = std::strtoul(argv[1], nullptr, 10) << 20;
  const std::vector<char> data(bytes, 'd');
  std::thread(watch_the_clock).detach();
  for (long more = std::strtol(argv[2], nullptr, 10) - 2; more > 0; --more) {
    std::thread(pause).detach();
  }
  const double paused = median_of(pause_of_a_fork);

  // The best case for a copy: to huge pages that are there already.
  void* const target =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (target == MAP_FAILED) return std::perror("mmap"), 1;
  madvise(target, bytes, MADV_HUGEPAGE);
  std::memset(target, 't', bytes);
  const double copied = median_of([&] {
    const auto start = Clock::now();
    std::memcpy(target, data.data(), bytes);
    return Milliseconds(Clock::now() - start).count();
  });
  std::printf("pause %.1f ms, plain copy %.1f ms, ratio %.2f\n", paused, copied, paused / copied);
}
