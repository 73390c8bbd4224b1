// One load of the API's benchmark, on one thread. Prints the median nanoseconds of a round.
//
// It is built twice: with hugeslab, and without it to run on whichever allocator is preloaded.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory_resource>
#include <random>
#include <string_view>
#include <vector>

#ifdef WITH_HUGESLAB
#include <hugeslab/hugeslab.hpp>
#endif

namespace {

constexpr size_t kBurst = 32;

template <class Round>
double nanoseconds_per(Round round) {
  using Clock = std::chrono::steady_clock;
  const auto time = [&](size_t rounds) {
    const auto start = Clock::now();
    for (size_t done = 0; done < rounds; ++done) round();
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
  };
  size_t rounds = 1;
  while (time(rounds) < 2e6) rounds *= 2;  // also the warm-up
  double samples[15];
  for (double& sample : samples) sample = time(rounds) / static_cast<double>(rounds);
  std::ranges::sort(samples);
  return samples[std::size(samples) / 2];
}

void use(void* block) {
  if (block == nullptr) std::abort();
  *static_cast<volatile char*>(block) = 1;
}

// A request: objects of 8 to 128 bytes, each written to once.
class Request {
 public:
  explicit Request(size_t objects) : sizes_(objects) {
    std::minstd_rand random;
    for (size_t& size : sizes_) size = 8 * (1 + random() % 16);
  }

  // With the resource's type in sight, so that the compiler can inline its calls.
  template <class Allocate>
  [[gnu::always_inline]] void run(Allocate allocate) const {
    for (const size_t size : sizes_) use(allocate(size));
  }

  // As a container does.
  [[gnu::noinline]] void run_virtually(std::pmr::memory_resource* resource) const {
    asm("" : "+r"(resource));
    for (const size_t size : sizes_) use(resource->allocate(size, 8));
  }

 private:
  std::vector<size_t> sizes_;
};

#ifdef WITH_HUGESLAB

double request(std::string_view way, const Request& work) {
  const auto arena = hugeslab::Arena::open("packets");
  if (way == "virtual") {
    return nanoseconds_per([&] {
      hugeslab::Region region(arena);
      work.run_virtually(&region);
    });
  }
  return nanoseconds_per([&] {
    hugeslab::Region region(arena);
    work.run([head = region.get()](size_t size) {
      return hugeslab_region_alloc_aligned(head, 8, size);
    });
  });
}

// No block is touched, so that the calls are all that is timed.
double burst(std::string_view way, size_t size) {
  hugeslab_arena* const arena = hugeslab::Arena::open("packets").get();
  void* blocks[kBurst];
  if (way == "batch") {
    return nanoseconds_per([&] {
      if (hugeslab_alloc_batch(arena, size, blocks, kBurst) != kBurst) std::abort();
      hugeslab_free_batch(blocks, kBurst);
    });
  }
  const auto singly = [&](auto allocate) {
    return nanoseconds_per([&] {
      for (void*& block : blocks) {
        block = allocate();
        if (block == nullptr) std::abort();
      }
      for (void* block : blocks) std::free(block);
    });
  };
  return way == "malloc" ? singly([size] { return std::malloc(size); })
                         : singly([arena, size] { return hugeslab_alloc(arena, size); });
}

#else

double request(std::string_view way, const Request& work) {
  if (way == "virtual") {
    return nanoseconds_per([&] {
      std::pmr::monotonic_buffer_resource resource;
      work.run_virtually(&resource);
    });
  }
  return nanoseconds_per([&] {
    std::pmr::monotonic_buffer_resource resource;
    work.run([&](size_t size) { return resource.allocate(size, 8); });
  });
}

#endif

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view load = argc == 4 ? argv[1] : "";
  const size_t number = argc == 4 ? std::strtoul(argv[3], nullptr, 10) : 0;
  if (load == "request") return std::printf("%.1f\n", request(argv[2], Request(number))) < 0;
#ifdef WITH_HUGESLAB
  if (load == "burst") return std::printf("%.1f\n", burst(argv[2], number)) < 0;
#endif
  std::fputs("usage: request direct|virtual OBJECTS, or burst batch|arena|malloc SIZE\n", stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
