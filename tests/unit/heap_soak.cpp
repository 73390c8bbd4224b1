// heap_soak SECONDS PERCENT: the whole library under threads that come and go, forks, signals and
// migration, with PERCENT of the arena taken by ballast. The environment chooses the arena.
// Prints what happened, and fails unless the heap ends valid and no larger than it began.
#include <sys/wait.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "heap_rig.hpp"
#include "heap_stress.hpp"
#include "process/arenas.hpp"

namespace hugeslab::heap {
namespace {

using Clock = std::chrono::steady_clock;

constexpr unsigned kThreads = 8;
constexpr unsigned kStepsPerThread = 100'000;
constexpr std::chrono::milliseconds kForkInterval{100};

// What glibc keeps of threads that are gone, and of stdio.
constexpr size_t kLibcBytes = 64 * KiB;
constexpr size_t kPinnedBytes = MiB;  // the runs of those

struct Malloc {
  static void* allocate(size_t size) { return std::malloc(size); }
  static void* allocate(const Request& request) {
    if (request.alignment == kMinAlignment) return std::calloc(1, request.size);
    void* const block = std::aligned_alloc(request.alignment, request.size);
    return block != nullptr ? std::memset(block, 0, request.size) : nullptr;
  }
  static void* reallocate(void* block, size_t size) { return std::realloc(block, size); }
  static void release(void* block) { std::free(block); }
} library;

Heap& heap = process::malloc_arena.heap;
Exchange exchange;
std::atomic<size_t> threads, forks, signals, migrations;

void on_alarm(int, siginfo_t*, void*) {
  const int saved_errno = errno;
  const size_t size = sizeof(Stamp) << ++signals % 8;
  if (void* block = Malloc::allocate(size)) Malloc::release(Stamp::put(block, size)->remove());
  errno = saved_errno;
}

void work(unsigned seed, std::span<const unsigned> cpus) {
  Churn churn(library, exchange, seed);
  Alarm alarm(on_alarm);
  alarm.every(500'000);
  for (unsigned step = 0; step < kStepsPerThread; ++step) {
    churn.step();
    if (step % 10'000 != 0) continue;
    migrate_to(cpus[churn.below(cpus.size())]);
    ++migrations;
  }
}

// The child takes over what lay in the exchange at that moment, so a torn copy shows.
void fork_and_wait(Churn<Malloc>& churn, const std::vector<Stamp*>& ballast) {
  const pid_t child = fork();
  if (child == 0) {
    for (const Stamp* stamp : ballast) stamp->check();
    for (unsigned step = 0; step < 5000; ++step) churn.step();
    churn.check();
    _exit(0);
  }
  int status = -1;
  if (child < 0 || waitpid(child, &status, 0) != child || status != 0) {
    os::die("fork returned %d, and the child's status is %#x", child, status);
  }
  ++forks;
}

std::vector<Stamp*> take_ballast(size_t bytes) {
  std::vector<Stamp*> ballast;
  for (size_t index = 0; report::totals(heap).live_bytes < bytes; ++index) {
    const size_t size = KiB << index % 10;
    void* const block = Malloc::allocate(size);
    if (block == nullptr) os::die("the ballast does not fit the arena");
    ballast.push_back(Stamp::put(block, size));
  }
  return ballast;
}

void soak(std::chrono::seconds length, size_t ballast_bytes) {
  const std::vector<Stamp*> ballast = take_ballast(ballast_bytes);
  const std::vector<unsigned> cpus = allowed_cpus();
  const auto end = Clock::now() + length;
  {
    std::vector<std::jthread> lanes(kThreads);
    for (std::jthread& lane : lanes) {
      lane = std::jthread([&] {
        while (Clock::now() < end) std::thread(work, ++threads, std::span(cpus)).join();
      });
    }
    Churn churn(library, exchange, 0);
    do {
      std::this_thread::sleep_for(kForkInterval);
      for (unsigned step = 0; step < 1000; ++step) churn.step();
      fork_and_wait(churn, ballast);
    } while (Clock::now() < end);
  }
  for (Stamp* stamp : ballast) Malloc::release(stamp->remove());
}

// In tiles, from the arena itself.
size_t bytes_to_be_had(size_t most) {
  size_t bytes = 0;
  for (void* tile = nullptr; bytes < most &&
                             (tile = heap.allocate({.size = kTileSize})) != nullptr &&
                             heap.node_of(tile)->arena.contains(tile);) {
    bytes += kTileSize;
  }
  return bytes;
}

// The validator allocates, and must not do that from the heap it is looking at.
std::string validate() {
  const PretendCpu no_fast_path(PretendCpu::kUnregistered);
  process::serving = false;
  std::string fault = heap.validate();
  process::serving = true;
  return fault;
}

}  // namespace
}  // namespace hugeslab::heap

int main(int argc, char** argv) {
  using namespace hugeslab::heap;
  if (argc != 3) return std::fputs("usage: heap_soak SECONDS PERCENT\n", stderr), 2;
  const hugeslab::report::Totals before = hugeslab::report::totals(heap);
  soak(std::chrono::seconds(std::atoi(argv[1])), before.arena_bytes / 100 * std::atoi(argv[2]));

  const hugeslab::report::Totals after = hugeslab::report::totals(heap);
  const std::string fault = validate();
  std::printf("threads=%zu forks=%zu signals=%zu migrations=%zu drains=%lu failures=%lu\n",
              threads.load(), forks.load(), signals.load(), migrations.load(),
              uint64_t{heap.events.drains}, uint64_t{heap.events.failures.count});
  std::printf("arena_bytes=%zu peak_bytes=%zu grown_bytes=%zu live_before=%zu live_after=%zu\n",
              after.arena_bytes, after.peak_bytes, after.grown_bytes, before.live_bytes,
              after.live_bytes);
  std::printf("the heap is %s\n", fault.empty() ? "valid" : fault.c_str());
  // Growth may have gone back by now, and blocks may be lost in runs without counting as live.
  const size_t growths = heap.events.growths.count;
  const size_t had = growths == 0 ? bytes_to_be_had(after.arena_bytes) : 0;
  std::printf("growths=%zu to_be_had=%zu\n", growths, had);
  return !fault.empty() || growths != 0 || after.live_bytes > before.live_bytes + kLibcBytes ||
         had + after.metadata_bytes + kPinnedBytes < after.arena_bytes;
}
