// glibc's statistics, trimming and tuning. The argument names a case.
#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <stdint.h>
#include <unistd.h>

#include "cases.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // mallinfo

void* __libc_valloc(size_t size);
void* __libc_pvalloc(size_t size);

enum { kBlocks = 20000 };
static void* blocks[kBlocks];

static size_t fill(size_t size) {
  for (int i = 0; i < kBlocks; ++i) {
    blocks[i] = malloc(size);
    EXPECT(blocks[i] != NULL);
  }
  return kBlocks * malloc_usable_size(blocks[0]);
}

static void empty(void) {
  for (int i = 0; i < kBlocks; ++i) free(blocks[i]);
}

static void statistics(void) {
  const size_t before = mallinfo2().uordblks;
  const size_t small = fill(1000);
  void* const large = malloc(5 * MIB);
  const struct mallinfo2 info = mallinfo2();
  EXPECT(info.uordblks + info.hblkhd == before + small + 5 * MIB);
  EXPECT(info.arena == info.uordblks + info.fordblks);
  EXPECT(info.arena > 60 * MIB && info.arena < 64 * MIB);
  EXPECT((size_t)mallinfo().uordblks == info.uordblks);
  empty();
  free(large);
  EXPECT(mallinfo2().uordblks == before);
  free(malloc(1000));
  EXPECT(mallinfo2().fsmblks > 0);
}

static void saturation(void) {
  void* const untouched = malloc((size_t)INT_MAX + 1);
  EXPECT(untouched != NULL);
  EXPECT(mallinfo2().uordblks > INT_MAX);
  EXPECT(mallinfo().uordblks == INT_MAX);
  free(untouched);
}

static void trim(void) {
  const size_t arena = mallinfo2().arena;
  EXPECT(malloc_trim(0) == 0);
  fill(8192);
  EXPECT(mallinfo2().arena > arena + 90 * MIB);
  empty();
  const struct mallinfo2 held = mallinfo2();  // most of the growth has gone back by itself
  EXPECT(held.arena > arena && held.keepcost >= held.arena - arena);
  EXPECT(malloc_trim(0) == 1);
  EXPECT(mallinfo2().arena == arena);
  EXPECT(malloc_trim(0) == 0);
}

static void tuning(void) {
  EXPECT(mallopt(M_MMAP_MAX, 0) == 1);
  EXPECT(mallopt(M_TRIM_THRESHOLD, -1) == 1);
  EXPECT(mallopt(M_ARENA_MAX, 1) == 1);
  EXPECT(mallopt(M_PERTURB, 0) == 1);
  EXPECT(mallopt(M_PERTURB, 0x55) == 0);
}

static void pages(void) {
  const size_t page = getpagesize();
  void* const some = __libc_valloc(10);
  void* const whole = __libc_pvalloc(page + 1);
  EXPECT(some != NULL && (uintptr_t)some % page == 0 && (uintptr_t)whole % page == 0);
  EXPECT(malloc_usable_size(whole) >= 2 * page);
  EXPECT(__libc_pvalloc(SIZE_MAX) == NULL && errno == ENOMEM);
  free(some);
  free(whole);
}

static void alignment_errors(void) {
  void* block = &block;
  errno = 0;
  EXPECT(posix_memalign(&block, 64, SIZE_MAX / 2) == ENOMEM && errno == ENOMEM && block == &block);
  errno = 0;
  EXPECT(posix_memalign(&block, 24, 1) == EINVAL && errno == 0 && block == &block);
  EXPECT(posix_memalign(&block, 64, 1) == 0 && errno == 0);
  free(block);
}

static void reports(void) {
  fill(1024);
  malloc_stats();
  EXPECT(malloc_info(1, stdout) == -1 && errno == EINVAL);
  EXPECT(malloc_info(0, stdout) == 0);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(statistics),       CASE(saturation), CASE(trim),
                               CASE(tuning),           CASE(pages),      CASE(reports),
                               CASE(alignment_errors), {NULL, NULL}};
  return run_case(cases, argc, argv);
}
