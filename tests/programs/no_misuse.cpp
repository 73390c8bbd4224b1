// Correct uses of the heap that a checking allocator could mistake for faults.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <thread>
#include <vector>

#include "cases.h"

extern "C" [[gnu::weak]] void free_sized(void* block, size_t size);
extern "C" [[gnu::weak]] void free_aligned_sized(void* block, size_t alignment, size_t size);

namespace {

char* use_all(void* block) {
  EXPECT(block != nullptr);
  return static_cast<char*>(memset(block, 7, malloc_usable_size(block)));
}

void usable_size() {
  for (size_t size = 0; size < 20 * MIB; size += size / 8 + 1) {
    free_sized(use_all(malloc(size)), size);
    char* const zeroed = static_cast<char*>(calloc(size + 1, 1));
    EXPECT(zeroed[0] == 0 && memcmp(zeroed, zeroed + 1, size) == 0);
    free_sized(use_all(realloc(use_all(zeroed), size / 3 + 1)), size / 3 + 1);
  }
  free_sized(nullptr, 10);
}

void aligned() {
  for (size_t alignment = 1; alignment <= 64 * MIB; alignment *= 2) {
    for (const size_t size : {size_t{0}, size_t{100}, alignment}) {
      char* const block = use_all(aligned_alloc(alignment, size));
      EXPECT(reinterpret_cast<uintptr_t>(block) % alignment == 0);
      free_aligned_sized(block, alignment, size);
      free(use_all(realloc(use_all(memalign(alignment, size)), size + 2000)));
    }
  }
  free(use_all(pvalloc(1)));
  struct alignas(256) Wide {
    ~Wide() { bytes[0] = 1; }
    volatile char bytes[300];
  };
  delete new Wide;
  delete[] new Wide[3];
}

void impossible_sizes() {
  void* const block = malloc(5000);
  for (size_t less = 0; less < 100; ++less) {
    const volatile size_t size = SIZE_MAX - less;
    errno = 0;
    EXPECT(malloc(size) == nullptr && errno == ENOMEM);
    EXPECT(realloc(block, size) == nullptr && memalign(size / 2, size / 2) == nullptr);
  }
  free_sized(block, 5000);
}

void creeping() {
  char* block = nullptr;
  size_t copied = 0;
  for (size_t size = 64; size <= 16 * MIB; size += 64) {
    const auto before = reinterpret_cast<uintptr_t>(block);
    block = static_cast<char*>(realloc(block, size));  // NOLINT(bugprone-suspicious-realloc-usage)
    EXPECT(block != nullptr && (size == 64 || block[size - 65] == 7));
    block[size - 1] = 7;
    if (reinterpret_cast<uintptr_t>(block) != before) copied += size;
  }
  EXPECT(copied < 10 * 16 * MIB);
  free(block);
}

// Needs an arena that can't grow. Returns how many blocks it held.
size_t fill_and_free(size_t size) {
  void* chain = nullptr;
  size_t count = 0;
  for (void* block = nullptr; (block = malloc(size)) != nullptr; chain = block, ++count) {
    *static_cast<void**>(block) = chain;
  }
  EXPECT(errno == ENOMEM && count != 0);
  chain = realloc(chain, sizeof chain);  // NOLINT(bugprone-suspicious-realloc-usage)
  EXPECT(chain != nullptr);
  while (chain != nullptr) {
    void* const next = *static_cast<void**>(chain);
    free(chain);
    chain = next;
  }
  return count;
}

void full_arena() {
  const size_t first = fill_and_free(1000);
  fill_and_free(300000);
  EXPECT(fill_and_free(1000) == first);
}

// Threads free each other's blocks.
void trade(uint64_t seed, int rounds) {
  static std::atomic<void*> shelf[256];
  while (rounds-- != 0) {
    const size_t size = random_size(&seed, next_random(&seed) % 50 == 0 ? 19 : 9);
    free(shelf[next_random(&seed) % std::size(shelf)].exchange(use_all(malloc(size))));
  }
}

void fork_and_trade(int forks) {
  while (forks-- != 0) {
    char* const inherited = use_all(malloc(100));
    trade(forks, 100);
    const pid_t child = fork();
    EXPECT(child >= 0);
    free_sized(inherited, 100);
    if (child == 0) {
      for (int round = 0; round < 10000; ++round) free(use_all(malloc(round % 300 + 1)));
      exit(0);
    }
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
  }
}

void forks() { fork_and_trade(5); }

void forks_beside_threads() {
  std::vector<std::jthread> threads;
  for (unsigned seed = 1; seed <= 3; ++seed) {
    threads.emplace_back([seed](const std::stop_token& stop) {
      for (unsigned round = 0; !stop.stop_requested(); ++round) trade(seed + 3 * round, 1000);
    });
  }
  fork_and_trade(10);
}

// Runs before any constructor, the library's too.
void* early_blocks[3];
void allocate_early() {
  free(use_all(malloc(10)));
  early_blocks[0] = use_all(realloc(malloc(10), 2000));
  early_blocks[1] = use_all(aligned_alloc(4096, 100));
  early_blocks[2] = operator new(40);
}
[[gnu::section(".preinit_array"), gnu::used]] void (*const preinit)() = allocate_early;

void early() {
  char* const moved = static_cast<char*>(realloc(early_blocks[0], 3000));
  EXPECT(moved[0] == 7 && moved[1999] == 7);
  free(moved);
  free(early_blocks[1]);
  operator delete(early_blocks[2], 40);
}

}  // namespace

int main(int argc, char** argv) {
  const Case cases[] = {CASE(usable_size),
                        CASE(aligned),
                        CASE(impossible_sizes),
                        CASE(creeping),
                        CASE(full_arena),
                        CASE(forks),
                        CASE(forks_beside_threads),
                        CASE(early),
                        {}};
  return run_case(cases, argc, argv);
}
