// chase MIB STEPS: links the cache lines of one block from malloc into a ring, in a scattered
// order. Then, for each line of its input, it follows so many links and prints the nanoseconds for
// each.
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "os/units.hpp"

namespace {

using namespace hugeslab;

struct alignas(kCacheLine) Link {
  const Link* next;
};

// Modulo a power of two, this generator visits every number before it repeats one.
void link_up(std::span<Link> ring) {
  for (size_t i = 0; i < ring.size(); ++i) {
    ring[i].next = &ring[(i * 6364136223846793005 + 1442695040888963407) & (ring.size() - 1)];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const size_t bytes = argc == 3 ? std::strtoul(argv[1], nullptr, 10) * MiB : 0;
  const size_t steps = argc == 3 ? std::strtoul(argv[2], nullptr, 10) : 0;
  if (!std::has_single_bit(bytes) || steps == 0) {
    std::fputs("usage: chase MIB STEPS, where MIB is a power of two\n", stderr);
    return 2;
  }
  auto* const ring = static_cast<Link*>(std::aligned_alloc(alignof(Link), bytes));
  if (ring == nullptr) {
    std::perror("chase: aligned_alloc");
    return 1;
  }
  link_up({ring, bytes / sizeof(Link)});

  const Link* volatile place = ring;
  for (char line[16]; std::fgets(line, sizeof line, stdin) != nullptr; std::fflush(stdout)) {
    const auto start = std::chrono::steady_clock::now();
    const Link* link = place;
    for (size_t step = 0; step < steps; ++step) link = link->next;
    place = link;
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    std::printf("%.2f\n", time.count() / static_cast<double>(steps));
  }
  std::free(ring);
}
