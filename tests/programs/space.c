// space CASE NUMBER...: runs a load, and prints by how many MiB RSS has risen, at its peak and now.
#include <fcntl.h>
#include <malloc.h>
#include <string.h>

#include "cases.h"

extern size_t xallocx(void* block, size_t size, size_t extra, int flags) __attribute__((weak));

static size_t numbers[3];

// Allocates nothing.
static long status_mib(const char* key) {
  char text[8192] = "";
  const int file = open("/proc/self/status", O_RDONLY);
  EXPECT(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
  return atol(strstr(text, key) + strlen(key)) / 1024;
}

static char* touched(char* block, size_t size) {
  EXPECT(block != NULL);
  for (size_t at = 0; at < size; at += 4 * KIB) block[at] = 1;
  return block;
}

// A block of FROM MiB is cut to TO, and the tail then serves another.
static void shrink(void* (*cut)(void*, size_t)) {
  const size_t from = numbers[0] * MIB;
  const size_t to = numbers[1] * MIB;
  char* const block = malloc(from);
  EXPECT(block != NULL);
  block[to - 1] = 'x';
  const char* const kept = cut(block, to);
  EXPECT(kept == block && malloc_usable_size((void*)kept) == to);
  touched(malloc(from - to), from - to);
  EXPECT(kept[to - 1] == 'x');
}

static void* cut_in_place(void* block, size_t size) {
  EXPECT(xallocx(block, size, 0, 0) == size);
  return block;
}

static void shrink_by_realloc(void) { shrink(realloc); }
static void shrink_by_xallocx(void) { shrink(cut_in_place); }

static pthread_barrier_t gate;

static void* join_herd(void* unused) {
  pthread_barrier_wait(&gate);
  for (size_t done = 0; done < numbers[2] * MIB / numbers[0]; done += numbers[1]) {
    touched(malloc(numbers[1]), numbers[1]);
  }
  return unused;
}

// THREADS allocate blocks of SIZE at once, so many MiB in all, on top of as many again.
static void herd(void) {
  pthread_t threads[256];
  EXPECT(numbers[0] <= 256 && pthread_barrier_init(&gate, NULL, numbers[0]) == 0);
  for (size_t kib = 0; kib < numbers[2] * KIB; ++kib) touched(malloc(KIB), KIB);
  for (size_t index = 0; index < numbers[0]; ++index) {
    EXPECT(pthread_create(&threads[index], NULL, join_herd, NULL) == 0);
  }
  for (size_t index = 0; index < numbers[0]; ++index) pthread_join(threads[index], NULL);
}

// 400 MiB in blocks of LEAST to MOST bytes, freed in order unless SHUFFLED. Light traffic follows.
static void spike(void) {
  static void* blocks[400 * MIB / KIB];
  uint64_t state = 1;
  size_t count = 0;
  for (size_t done = 0, size = 0; done < 400 * MIB; done += size) {
    size = numbers[0] + next_random(&state) % (numbers[1] - numbers[0] + 1);
    blocks[count++] = touched(malloc(size), size);
  }
  while (count != 0) {
    const size_t index = numbers[2] ? next_random(&state) % count : count - 1;
    if (count % 4096 == 0) move_to_cpu(count / 4096);  // so that each front is left holding some
    free(blocks[index]);
    blocks[index] = blocks[--count];
  }
  for (size_t step = 0; step < 150000; ++step) free(malloc(100 + step % 1000 * 50));
}

// COUNT zeroed blocks of so many MiB, of which one byte is used. The later rounds reuse the space.
static void untouched(void) {
  char* blocks[256];
  const size_t size = numbers[1] * MIB;
  for (int round = 0; round < 4; ++round) {
    for (size_t index = 0; index < numbers[0]; ++index) {
      blocks[index] = round == 2 ? malloc(size) : calloc(1, size);
      EXPECT(blocks[index] != NULL);
    }
    EXPECT(round == 2 || blocks[numbers[0] - 1][size / 2] == 0);
    blocks[numbers[0] - 1][size / 2] = 1;
    for (size_t index = 0; index < numbers[0]; ++index) free(blocks[index]);
  }
}

// One block grows to 600 MiB by STEP KiB, or else by half. With NEIGHBOURS, others get in its way.
static void regrow(void) {
  char* block = NULL;
  for (size_t size = 0, next = MIB; size < 600 * MIB;) {
    char* const moved = realloc(block, next);
    EXPECT(moved != NULL);
    block = moved;
    touched(block + size, next - size);
    size = next;
    next += numbers[0] != 0 ? numbers[0] * KIB : size / 2 / MIB * MIB + MIB;
    if (next > 600 * MIB) next = 600 * MIB;
    if (numbers[1]) EXPECT(malloc(300 * KIB) != NULL);
  }
  for (size_t at = 0; at < 600 * MIB; at += 4 * KIB) EXPECT(block[at] == 1);
}

int main(int argc, char** argv) {
  static const struct Case cases[] = {CASE(shrink_by_realloc),
                                      CASE(shrink_by_xallocx),
                                      CASE(herd),
                                      CASE(spike),
                                      CASE(untouched),
                                      CASE(regrow),
                                      {NULL, NULL}};
  EXPECT(argc >= 2 && argc <= 5);
  for (int index = 2; index < argc; ++index) numbers[index - 2] = strtoul(argv[index], NULL, 10);
  const long before = status_mib("VmRSS:");
  run_case(cases, 2, argv);
  printf("%ld %ld\n", status_mib("VmHWM:") - before, status_mib("VmRSS:") - before);
}
