// The loads that time each call or request by itself.
#include <algorithm>
#include <array>
#include <cstring>

#include "blocks.hpp"

namespace hugeslab::bench {
namespace {

// The fences keep the timed instructions between two readings, and all others out.
inline uint64_t ticks() {
#ifdef __x86_64__
  __builtin_ia32_lfence();
  const uint64_t now = __builtin_ia32_rdtsc();
  __builtin_ia32_lfence();
  return now;
#else
  return Clock::now().time_since_epoch().count();
#endif
}

class Stopwatch {
 public:
  explicit Stopwatch(size_t capacity) : samples_(scratch<uint32_t>(capacity)) {}

  template <class Call>
  void time(Call&& call) {
    const uint64_t start = ticks();
    call();
    const uint64_t elapsed = ticks() - start;
    samples_[count_++] = std::min<uint64_t>(elapsed, UINT32_MAX);
  }

  // Reorders that stretch of samples. Leaves out a percentile with fewer than two beyond it.
  Latencies summarize(const char* phase, size_t first, size_t count) {
    static constexpr std::pair<const char*, double> kPercentiles[] = {
        {"p50", .5},       {"p75", .75},       {"p90", .9},     {"p97", .97},
        {"p99", .99},      {"p99.7", .997},    {"p99.9", .999}, {"p99.97", .9997},
        {"p99.99", .9999}, {"p99.999", .99999}};
    const double tick_ns = Seconds(Clock::now() - born_).count() * 1e9 / (ticks() - born_ticks_);
    const auto samples = samples_.subspan(first, count);
    Latencies latencies{phase, count, {}};
    auto rest = samples.begin();
    for (const auto& [name, share] : kPercentiles) {
      const auto rank = samples.begin() + static_cast<ptrdiff_t>(share * count);
      if (samples.end() - rank <= 2) break;
      std::nth_element(rest, rank, samples.end());
      latencies.nanoseconds.emplace_back(name, *rank * tick_ns);
      rest = rank;
    }
    latencies.nanoseconds.emplace_back("max", *std::max_element(rest, samples.end()) * tick_ns);
    return latencies;
  }

 private:
  std::span<uint32_t> samples_;
  size_t count_ = 0;
  Clock::time_point born_ = Clock::now();
  uint64_t born_ticks_ = ticks();
};

struct Phase {
  const char* name;
  Sizes sizes;

  constexpr size_t blocks() const { return sizes.count_in(kBigHeap); }
};

constexpr std::array<Phase, 3> kPhases{{{"tiny", kSmall}, {"mid", kMid}, {"large", kLarge}}};

// Only the calls are timed. Touching the blocks shows in the count of faults.
template <class Calls>
size_t grow_and_free(const Phase& phase, std::span<void*> blocks, Stopwatch& stopwatch) {
  Random random(1);
  for (void*& block : blocks) {
    const size_t size = phase.sizes.pick(random.next());
    stopwatch.time([&] { block = Calls::allocate(size); });
    touch_pages(stamp(block, reinterpret_cast<uintptr_t>(block)), size);
  }
  for (size_t left = blocks.size(); left > 0; --left) {
    void* block = std::exchange(blocks[below(left, random.next())], blocks[left - 1]);
    check_stamp<Calls>(block, reinterpret_cast<uintptr_t>(block));
    stopwatch.time([&] { Calls::free(block); });
  }
  return 2 * blocks.size();
}

auto tail() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    // What one phase leaves in a peer's caches splits its free memory, so the next needs more.
    prewarm(options, kLarge, kLarge.count_in(kBigHeap * 8 / 5));
    size_t calls = 0;
    for (const Phase& phase : kPhases) {
      prewarm(options, phase.sizes, phase.blocks());
      calls += 2 * phase.blocks();
    }
    const auto blocks = scratch<void*>(kPhases[0].blocks());
    Stopwatch stopwatch(calls);
    const Meter meter;
    Result result;
    for (const Phase& phase : kPhases) {
      result.timed += meter.measure(
          [&] { return grow_and_free<Calls>(phase, blocks.first(phase.blocks()), stopwatch); });
    }
    for (const Phase& phase : kPhases) {
      const size_t count = 2 * phase.blocks();
      result.latencies.push_back(stopwatch.summarize(phase.name, result.all_operations, count));
      result.all_operations += count;
    }
    result.latencies.push_back(stopwatch.summarize("all", 0, calls));
    return result;
  });
}

// A request to a cache server: it is parsed into fields, replaces one entry, and gets a reply.
template <class Calls>
void serve(std::span<void*> entries, Random& random) {
  const auto written = [&](Sizes sizes) {
    const size_t size = sizes.pick(random.next());
    return std::memset(granted(Calls::allocate(size)), 1, size);
  };
  std::array<void*, 8> fields;
  for (void*& field : fields) field = written({16, 128});
  const uint64_t bits = random.next();
  void*& entry = entries[below(entries.size(), bits >> 32)];
  Calls::free(std::exchange(entry, written(bits % 32 == 0 ? kMid : kSmall)));
  Calls::free(written({64, 2 * KiB}));
  for (void* field : fields) Calls::free(field);
}

auto server() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    constexpr size_t kRequests = 1'000'000;
    const auto entries = scratch<void*>(300'000);
    prewarm(options, kSmall, 2 * entries.size());
    Stopwatch stopwatch(kRequests);
    Random random(1);
    const Tally tally = Meter().measure([&] {
      for (size_t left = kRequests; left > 0; --left) {
        stopwatch.time([&] { serve<Calls>(entries, random); });
      }
      return kRequests;
    });
    return Result{tally, kRequests, {stopwatch.summarize("all", 0, kRequests)}};
  });
}

}  // namespace

std::vector<Load> latency_loads() {
  using enum Load::Kind;
  return {
      {"tail", "tail", kGrowing, "each call, as 400 MiB is allocated and freed", tail()},
      {"server", "demo", kGrowing, "each request to a cache that grows to 300 MiB", server()},
  };
}

}  // namespace hugeslab::bench
