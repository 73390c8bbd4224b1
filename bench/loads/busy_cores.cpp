// Many busy cores on a machine with few: one thread plays each CPU of a heap in turn. That shows
// how the caches are shared out and how often they miss, but no contention. Prints a line of JSON.
#include <sched.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "heap/heap.hpp"
#include "live_set.hpp"
#include "os/error.hpp"
#include "os/memory.hpp"
#include "report/totals.hpp"

namespace {
int played_cpu = 0;
}

// What a heap without rseq asks to choose its front.
extern "C" int sched_getcpu() noexcept { return played_cpu; }

namespace hugeslab::bench {
namespace {

constexpr size_t kHotBlocks = 16'384;
constexpr size_t kTurn = 256;  // replacements by one core before the next one's
constexpr size_t kTurns = 2048;

heap::Heap the_heap;

struct HeapCalls {
  static constexpr bool kReal = true;
  static void* allocate(size_t size) { return the_heap.allocate_small(size); }
  static void free(void* block) {
    if (!the_heap.release(block)) fail("the heap disowned a block");
  }
};

struct Pattern {
  Sizes sizes;
  bool shared;  // any core frees any block, and not just its own
};

const std::map<std::string, Pattern> kPatterns = {
    {"busy-small", {kSmall, false}}, {"busy-mid", {kMid, false}}, {"busy-shared", {kSmall, true}}};

void build_heap(size_t bytes, unsigned cpus) {
  char* const start = os::reserve(bytes);
  if (start == nullptr || !os::commit(start, bytes)) throw_errno("mapping the arena");
  os::use_huge_pages(start, bytes, true);
  if (!os::populate(start, bytes)) throw_errno("filling the arena");
  static const heap::NodeMemory kNode{.arena = {start, bytes}};
  static const std::vector<heap::Shape::Cpu> kCpus(cpus);
  the_heap.build({.nodes = {&kNode, 1}, .cpus = kCpus});
}

nlohmann::ordered_json simulate(const Pattern& pattern, unsigned cpus, size_t live_bytes) {
  const size_t hot = std::min(kHotBlocks, pattern.sizes.count_in(live_bytes));
  if (hot < cpus) fail("--live is too little for a block on each CPU");
  add_ballast<HeapCalls>(less(live_bytes, pattern.sizes.bytes_in(hot)));
  const unsigned owners = pattern.shared ? 1 : cpus;
  std::vector<LiveSet<HeapCalls>> sets;
  for (unsigned owner = 0; owner < owners; ++owner) {
    played_cpu = static_cast<int>(owner);
    sets.emplace_back(pattern.sizes, hot / owners, owner).fill();
  }
  const auto play = [&] {
    for (size_t turn = 0; turn < kTurns; ++turn) {
      played_cpu = static_cast<int>(turn % cpus);
      sets[turn % owners].replace(kTurn);
    }
    return kTurns * kTurn;
  };
  play();  // the warm-up
  const report::Totals before = report::totals(the_heap);
  const Tally tally = Meter().measure(play);
  const report::Totals after = report::totals(the_heap);
  return {
      {"ns", tally.seconds * 1e9 / tally.operations}, {"operations", tally.operations},
      {"all_operations", tally.operations},           {"refills", after.refills - before.refills},
      {"flushes", after.flushes - before.flushes},    {"cached_bytes", after.cached_bytes}};
}

int run(int argc, char** argv) {
  CLI::App app("Plays many busy CPUs on one thread.");
  std::string name;
  unsigned cpus = 64;
  size_t arena_bytes = 64 * MiB;
  size_t live_bytes = 16 * MiB;
  app.add_option("load", name)->required()->check(CLI::IsMember(kPatterns));
  app.add_option("--cpus", cpus)->check(CLI::Range(1U, 512U))->capture_default_str();
  app.add_option("--arena", arena_bytes, "Its size. Default: 64MiB")
      ->transform(CLI::AsSizeValue(false));
  app.add_option("--live", live_bytes, "The bytes in blocks. Default: 16MiB")
      ->transform(CLI::AsSizeValue(false));
  CLI11_PARSE(app, argc, argv);

  use_cpus(1);
  build_heap(round_up(arena_bytes, kHugePage), cpus);
  std::puts(simulate(kPatterns.at(name), cpus, live_bytes).dump().c_str());
  return 0;
}

}  // namespace
}  // namespace hugeslab::bench

int main(int argc, char** argv) {
  try {
    return hugeslab::bench::run(argc, argv);
  } catch (const std::exception& error) {
    hugeslab::bench::fail(error.what());
  }
}
