// Blocks that come and go in bulk: far more of them, or far larger, than an allocator's caches
// hold.
#include <numeric>

#include "blocks.hpp"
#include "pipe.hpp"
#include "schedule.hpp"

namespace hugeslab::bench {
namespace {

enum class Order { kAsAllocated, kShuffled };

auto burst(Sizes sizes, size_t count, Order order) {
  return [=](const Options& options) {
    prewarm(options, sizes, count);
    Random random(1);
    const auto blocks = scratch<void*>(count);
    const auto slots = scratch<uint32_t>(count);
    std::iota(slots.begin(), slots.end(), 0);
    if (order == Order::kShuffled) shuffle(slots, random);
    const size_t bursts = std::max<size_t>(1, kRound / 4 / count);
    return on_one_thread(options, 4, [&] {
      for (size_t left = bursts; left > 0; --left) {
        for (size_t slot = 0; slot < count; ++slot) {
          blocks[slot] = acquire<PlainCalls>(sizes.pick(random.next()), slot);
        }
        for (const uint32_t slot : slots) release<PlainCalls>(blocks[slot], slot);
      }
      return bursts * count;
    });
  };
}

// Writing to all of such a block would hide the allocator, and writing to none of it would hide
// the faults of one that maps each block anew.
Result huge_buffers(const Options& options) {
  constexpr Sizes kHuge{8 * MiB, 64 * MiB};
  constexpr size_t kLive = 8;
  constexpr size_t kStride = MiB;
  constexpr size_t kSteps = 64;
  prewarm(options, kHuge, 3 * kLive / 2);
  Random random(1);
  std::array<void*, kLive> blocks;
  for (size_t slot = 0; slot < kLive; ++slot) blocks[slot] = acquire<PlainCalls>(kHuge.least, slot);
  return on_one_thread(options, 4, [&] {
    for (size_t step = 0; step < kSteps; ++step) {
      const uint64_t bits = random.next();
      const size_t slot = below(kLive, bits >> 32);
      const size_t size = kHuge.pick(bits);
      release<PlainCalls>(blocks[slot], slot);
      blocks[slot] = acquire<PlainCalls>(size, slot);
      for (size_t offset = kStride; offset < size; offset += kStride) touch(blocks[slot], offset);
    }
    return kSteps;
  });
}

}  // namespace

std::vector<Load> burst_loads() {
  using enum Load::Kind;
  using enum Order;
  return {
      {"burst-48", "bulk", kSteady, "200,000 x 48 B, freed in order",
       burst({48, 48}, 200'000, kAsAllocated)},
      {"shuffled-48", "bulk", kSteady, "200,000 x 48 B, freed in random order",
       burst({48, 48}, 200'000, kShuffled), size_t{48} * 200'000},
      {"shuffled-small", "bulk", kSteady, "200,000 x 16-512 B, freed in random order",
       burst({16, 512}, 200'000, kShuffled)},
      {"shuffled-mid", "bulk", kGrowing, "64 MiB of 1-32 KiB, freed in random order",
       burst(kMid, kMid.count_in(64 * MiB), kShuffled)},
      {"burst-64k", "bulk", kSteady, "1,000 x 64 KiB, freed in order",
       burst({64 * KiB, 64 * KiB}, 1000, kAsAllocated)},
      {"pipeline", "bulk", kThreaded, "batches of 1,024 x 128 B from one core to another",
       producer_to_consumer<Sizes{128, 128}, 1024, 16'384>()},
      {"huge", "bulk", kGrowing, "8-64 MiB, 8 live", huge_buffers},
  };
}

}  // namespace hugeslab::bench
