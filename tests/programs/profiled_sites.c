// Call sites that hold known amounts of memory.
#include <errno.h>
#include <malloc.h>
#include <stdbool.h>
#include <sys/wait.h>

#include "profiled.h"

static inline __attribute__((always_inline)) void* inlined_helper(size_t size) {
  return kept(malloc(size));
}

SITE void leak_sessions(void) { kept(malloc(208)); }
SITE void leak_orders(void) { inlined_helper(208); }
SITE void leak_buffers(void) { kept(malloc(5200)); }
SITE void* busy(void) { return kept(malloc(208)); }

// In a strict rhythm, which a sampler with a rhythm of its own would get wrong.
SITE void serve(size_t bytes) {
  for (size_t round = 0; round < bytes / 208; ++round) {
    void* blocks[30];
    for (size_t index = 0; index < 30; ++index) blocks[index] = busy();
    leak_sessions();
    leak_orders();
    leak_orders();
    if (round % 25 == 0) leak_buffers();
    for (size_t index = 0; index < 30; ++index) free(blocks[index]);
  }
}

// Leaks 40, 80 and 40 MiB, and then 40 MiB at one site after each pause.
static void leaks(void) {
  serve(40 * MIB);
  while (true) {
    pause_for_test();
    for (size_t count = 0; count < 40 * MIB / 5200; ++count) leak_buffers();
  }
}

enum { kSize = 1024, kCount = 4096, kBatch = 16 };
static void* arena;

SITE void* by_malloc(void) { return kept(malloc(kSize)); }
SITE void* by_calloc(void) { return kept(calloc(4, kSize / 4)); }
SITE void* by_memalign(void) { return kept(memalign(256, kSize)); }
SITE void* by_aligned_alloc(void) { return kept(aligned_alloc(64, kSize)); }
SITE void* by_posix_memalign(void) {
  void* block = NULL;
  EXPECT(posix_memalign(&block, 32, kSize) == 0);
  return block;
}
SITE void* before_realloc(size_t size) { return kept(malloc(size)); }
SITE void* by_growing(void) { return kept(realloc(before_realloc(300), kSize)); }
SITE void* by_shrinking(void) { return kept(realloc(before_realloc(5000), kSize)); }
SITE void* by_realloc_in_place(void) { return kept(realloc(kept(malloc(kSize - 8)), kSize)); }
SITE void* by_failed_realloc(void) {
  void* const block = kept(malloc(kSize));
  void* volatile const same = block;
  EXPECT(realloc(same, PTRDIFF_MAX) == NULL);
  return block;
}
SITE void* by_new(void) { return kept(FOUND(void*(size_t), "_Znwm")(kSize)); }
SITE void* by_aligned_new(void) {
  return kept(FOUND(void*(size_t, size_t), "_ZnwmSt11align_val_t")(kSize, 64));
}
SITE void* by_mallocx(void) { return kept(FOUND(void*(size_t, int), "mallocx")(kSize, 0)); }
SITE void* by_rallocx(void) {
  return kept(FOUND(void*(void*, size_t, int), "rallocx")(before_realloc(300), kSize, 0));
}
SITE void* by_named_arena(void) {
  return kept(FOUND(void*(void*, size_t), "hugeslab_alloc")(arena, kSize));
}
SITE void* by_batch(void) {
  static void* batch[kBatch];
  static size_t left;
  if (left == 0) {
    left = FOUND(size_t(void*, size_t, void**, size_t), "hugeslab_alloc_batch")(arena, kSize, batch,
                                                                                kBatch);
  }
  return kept(batch[--left]);
}
SITE void* large(void) { return kept(malloc(MIB)); }
SITE void* large_grown(void) { return kept(realloc(before_realloc(MIB), 3 * MIB)); }
SITE void* empty(void) { return kept(malloc(0)); }

// Holds kCount blocks from each entry point, and after a pause frees them in every way.
static void entry_points(void) {
  static void* (*const sites[])(void) = {
      by_malloc,      by_calloc,    by_memalign,         by_aligned_alloc,  by_posix_memalign,
      by_growing,     by_shrinking, by_realloc_in_place, by_failed_realloc, by_new,
      by_aligned_new, by_mallocx,   by_rallocx,          by_named_arena,    by_batch};
  enum { kSites = sizeof sites / sizeof *sites };
  static void* blocks[kSites * kCount];
  arena = kept(FOUND(void*(const char*, char*, size_t), "hugeslab_arena_open")("named", NULL, 0));
  for (size_t index = 0; index < kSites * kCount; ++index) blocks[index] = sites[index % kSites]();
  void* const big[] = {large(), large_grown()};
  for (size_t count = 0; count < 50000; ++count) empty();
  pause_for_test();

  for (size_t index = 0; index < kSites * kCount; index += 4) {
    free(blocks[index]);
    FOUND(void(void*), "_ZdlPv")(blocks[index + 1]);
    FOUND(void(void**, size_t), "hugeslab_free_batch")(blocks + index + 2, 2);
  }
  free(big[0]);
  FOUND(void(void*, int), "dallocx")(big[1], 0);
  pause_for_test();
}

SITE void* first_call(void* unused) {
  (void)unused;
  return kept(malloc(kSize));
}

static void short_threads(void) {
  for (size_t count = 0; count < 1000; ++count) on_threads(8, first_call);
  pause_for_test();
}

SITE void* exchanged(size_t size) { return kept(malloc(size)); }

static void* exchange(void* index) {
  static void* slots[512];
  uint64_t random = (size_t)index;
  for (size_t step = 0; step < 100000; ++step) {
    void* const block = step < 99000 ? exchanged(random_size(&random, 13)) : NULL;
    free(__atomic_exchange_n(&slots[step % 512], block, __ATOMIC_ACQ_REL));
  }
  return NULL;
}

// Each block is freed in the end, most by another thread.
static void busy_threads(void) {
  on_threads(8, exchange);
  pause_for_test();
}

static void* exchange_until(void* done) {
  while (!__atomic_load_n((int*)done, __ATOMIC_RELAXED)) {
    on_threads(3, exchange);
  }
  return NULL;
}

// They run for as long as the first pause lasts.
static void endless_threads(void) {
  int done = 0;
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, exchange_until, &done) == 0);
  pause_for_test();
  __atomic_store_n(&done, 1, __ATOMIC_RELAXED);
  EXPECT(pthread_join(thread, NULL) == 0);
  busy_threads();
}

SITE void* survivor(void) { return kept(malloc(256)); }
SITE void* dense(void) { return kept(malloc(1024)); }

// 2 MiB of survivors keep 64 MiB of slabs, beside 32 MiB that are packed tightly.
static void survivors(void) {
  static void* passing[64 * MIB / 256];
  for (size_t count = 0; count < 32 * MIB / 1024; ++count) dense();
  for (size_t index = 0; index < 64 * MIB / 256; ++index) {
    if (index % 32 == 0)
      survivor();
    else
      passing[index] = kept(malloc(256));
  }
  for (size_t index = 0; index < 64 * MIB / 256; ++index) free(passing[index]);
  pause_for_test();
}

// The child frees one block of its parent, keeps another, takes one of its own, and prints its pid.
static void forks(void) {
  void* const freed = large();
  large_grown();
  if (fork() == 0) {
    free(freed);
    exchanged(2 * MIB);
    printf("%d\n", getpid());
    fflush(stdout);
    pause_for_test();
    _exit(0);
  }
  wait(NULL);
}

SITE bool hoard(void) { return malloc(5200) != NULL; }

// Asks for 128 MiB, and goes on after a failure.
static void runs_out(void) {
  large();
  for (size_t count = 0, failures = 0; count < 128 * MIB / 5200 && failures < 3; ++count)
    failures += !hoard();
}

static void many_blocks(void) {
  for (size_t count = 0; count < 150000; ++count) dense();
  pause_for_test();
}

// Each path is another stack.
SITE void* descend(size_t path, size_t depth) {
  if (depth == 0) return kept(malloc(64 * KIB));
  if (path % 2 == 0) return kept(descend(path / 2, depth - 1));
  void* volatile const block = descend(path / 2, depth - 1);
  return block;
}

static void many_stacks(void) {
  for (size_t path = 0; path < 30000; ++path) free(descend(path, 20));
  large();
  pause_for_test();
}

typedef int Mallctl(const char*, void*, size_t*, const void*, size_t);

static bool set_active(bool active) {
  bool before = false;
  size_t size = sizeof before;
  EXPECT(FOUND(Mallctl, "mallctl")("prof.active", &before, &size, &active, sizeof active) == 0);
  return before;
}

static void jemalloc_names(void) {
  Mallctl* const mallctl = FOUND(Mallctl, "mallctl");
  bool on = false;
  size_t size = sizeof on;
  EXPECT(mallctl("opt.prof", &on, &size, NULL, 0) == 0);
  const char* path = "asked.heap";
  if (!on) {
    EXPECT(mallctl("prof.dump", NULL, NULL, &path, sizeof(void*)) == ENOENT);
    on = true;
    EXPECT(mallctl("prof.active", NULL, NULL, &on, sizeof on) == ENOENT);
    return;
  }
  size_t log_interval = 0;
  size = sizeof log_interval;
  EXPECT(mallctl("prof.lg_sample", &log_interval, &size, NULL, 0) == 0 && log_interval == 19);
  large_grown();
  log_interval = 14;
  EXPECT(mallctl("prof.reset", NULL, NULL, &log_interval, sizeof log_interval) == 0);

  void* const freed_while_paused = large();
  EXPECT(set_active(false));
  free(freed_while_paused);
  exchanged(8 * MIB);
  pause_for_test();
  EXPECT(!set_active(true));
  serve(40 * MIB);
  EXPECT(mallctl("prof.dump", NULL, NULL, &path, sizeof(void*)) == 0);
  EXPECT(mallctl("prof.dump", NULL, NULL, NULL, 0) == 0);
  path = "no/such/folder";
  EXPECT(mallctl("prof.dump", NULL, NULL, &path, sizeof(void*)) == EFAULT);
}

int main(int argc, char** argv) {
  static const struct Case cases[] = {
      CASE(leaks),           CASE(entry_points), CASE(short_threads),  CASE(busy_threads),
      CASE(endless_threads), CASE(survivors),    CASE(forks),          CASE(runs_out),
      CASE(many_blocks),     CASE(many_stacks),  CASE(jemalloc_names), {0}};
  return run_case(cases, argc, argv);
}
