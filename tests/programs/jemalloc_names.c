// jemalloc's interface. The argument names a case. Some cases also run on jemalloc itself, which
// shows that what they expect is what its users expect.
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"

// Weak, since they come from whichever library is preloaded.
#define PRELOADED __attribute__((weak))
PRELOADED void* mallocx(size_t size, int flags);
PRELOADED void* rallocx(void* block, size_t size, int flags);
PRELOADED size_t xallocx(void* block, size_t size, size_t extra, int flags);
PRELOADED size_t sallocx(const void* block, int flags);
PRELOADED size_t nallocx(size_t size, int flags);
PRELOADED void dallocx(void* block, int flags);
PRELOADED void sdallocx(void* block, size_t size, int flags);
PRELOADED int mallctl(const char* name, void* old, size_t* old_size, void* new, size_t new_size);
PRELOADED int mallctlnametomib(const char* name, size_t* mib, size_t* depth);
PRELOADED int mallctlbymib(const size_t* mib, size_t depth, void* old, size_t* old_size, void* new,
                           size_t new_size);
PRELOADED void malloc_stats_print(void (*write)(void*, const char*), void* context,
                                  const char* options);

enum { kZero = 0x40, kAlignedTo256 = 8 };

// Fails unless the value has exactly that size, which is at most a word.
static size_t get(const char* name, size_t size) {
  size_t value = 0;
  if (mallctl(name, &value, &size, NULL, 0) != 0) errx(1, "can't read %s", name);
  return value;
}

static size_t figure(const char* name) {
  uint64_t epoch = 1;
  size_t size = sizeof epoch;
  EXPECT(mallctl("epoch", &epoch, &size, &epoch, size) == 0);
  return get(name, sizeof(size_t));
}

static bool all_are(const char* bytes, size_t from, size_t to, char value) {
  while (from < to && bytes[from] == value) ++from;
  return from >= to;
}

static void leave_dirty(size_t size, int flags) {
  void* const block = mallocx(size, flags);
  dallocx(memset(block, 0xff, sallocx(block, 0)), 0);
}

static void sizes(void) {
  for (int log_alignment = 0; log_alignment <= 22; ++log_alignment) {
    for (size_t size = 1; size < 3 * MIB; size += size / 2 + 1) {
      leave_dirty(size, log_alignment);
      char* const block = mallocx(size, log_alignment | kZero);
      const size_t real = nallocx(size, log_alignment);
      EXPECT(block != NULL && (uintptr_t)block % ((size_t)1 << log_alignment) == 0);
      EXPECT(real >= size && sallocx(block, 0) == real && all_are(block, 0, real, 0));
      sdallocx(block, size % 2 ? size : real, log_alignment);
    }
  }
  EXPECT(nallocx(SIZE_MAX, 0) == 0 && nallocx(1, 63) == 0);
  EXPECT(mallocx(SIZE_MAX, 0) == NULL && mallocx(1, 63) == NULL);
}

static void* early_block;
static void allocate_early(void) { early_block = mallocx(1000, 0); }
__attribute__((section(".preinit_array"),
               used)) static void (*const preinit)(void) = allocate_early;

static void early(void) {
  EXPECT(sallocx(early_block, 0) == nallocx(1000, 0));
  EXPECT(xallocx(early_block, 5000, 0, 0) == nallocx(1000, 0));
  sdallocx(early_block, 1000, 0);
}

static void moving(void) {
  char* block = mallocx(1, 0);
  size_t filled = 0;
  while (filled < 8 * MIB) {
    memset(block, 7, filled = sallocx(block, 0));
    const size_t size = filled + filled / 7 + 1;
    leave_dirty(size, 8);
    block = rallocx(block, size, 8 | kZero);
    EXPECT(block != NULL && (uintptr_t)block % 256 == 0);
    EXPECT(all_are(block, 0, filled, 7) && all_are(block, filled, sallocx(block, 0), 0));
  }
  EXPECT(rallocx(block, SIZE_MAX, 0) == NULL && all_are(block, 0, filled, 7));
  block = rallocx(block, 100, 0);
  EXPECT(all_are(block, 0, 100, 7));
  sdallocx(block, 100, 0);
}

// Small steps, up and down, so that a block often has more usable bytes than the next request.
static void zeroing(void) {
  uint64_t random = 1;
  for (size_t start = 80; start < 8 * MIB; start *= 4) {
    size_t size = start;
    char* block = mallocx(size, 0);
    for (int step = 0; step < 40; ++step) {
      const size_t filled = sallocx(block, 0);
      memset(block, 7, filled);
      const bool creeps = step < 2 || next_random(&random) % 2;
      size = creeps ? size + 1 : size - size / 4 + next_random(&random) % (size / 2 + 2);
      const char* const old = block;
      if (step % 4 == 3) {
        xallocx(block, size, step % 8 == 3 ? 0 : size / 3, kZero);
      } else {
        leave_dirty(size + size / 2, 0);
        block = rallocx(block, size, kZero);
      }
      const size_t usable = sallocx(block, 0);
      const size_t promised = block == old ? usable : nallocx(size, 0);
      EXPECT(all_are(block, 0, filled < promised ? filled : promised, 7));
      EXPECT(all_are(block, filled, usable, 0));
    }
    dallocx(block, 0);
  }
}

static void in_place(void) {
  void* const small = mallocx(100, 0);
  EXPECT(xallocx(small, 5000, 0, 0) == nallocx(100, 0));
  sdallocx(small, 100, 0);

  char* const large = memset(mallocx(4 * MIB, 0), 7, 4 * MIB);
  EXPECT(xallocx(large, MIB, 0, 0) == MIB);
  const size_t grown = xallocx(large, 2 * MIB, SIZE_MAX, kZero);
  EXPECT(grown >= 2 * MIB && sallocx(large, 0) == grown);
  EXPECT(all_are(large, 0, MIB, 7) && all_are(large, MIB, grown, 0));
  EXPECT(xallocx(large, SIZE_MAX, 0, 0) == grown);
  sdallocx(large, grown, 0);
}

static void errors(void) {
  size_t value = 0, size = sizeof value;
  const char* const unknown[] = {"",
                                 "nothing",
                                 "stats",
                                 "stats.allocated.0",
                                 "stats.0",
                                 "arena.x.purge",
                                 "arena.-1.purge",
                                 "arena.4000.purge",
                                 "arenas.bin.999.size",
                                 "stats.arenas.0.bins.0.curregs.a.b"};
  for (size_t i = 0; i < sizeof unknown / sizeof *unknown; ++i) {
    if (mallctl(unknown[i], &value, &size, NULL, 0) != ENOENT) errx(1, "%s exists", unknown[i]);
  }
  EXPECT(mallctl("stats.allocated", NULL, NULL, &value, size) == EPERM);
  EXPECT(mallctl("stats.allocated", NULL, NULL, NULL, 0) == 0);
  EXPECT(mallctl("thread.tcache.flush", &value, &size, NULL, 0) == EPERM);
  EXPECT(mallctl("epoch", NULL, NULL, &value, 4) == EINVAL);
  EXPECT(mallctl("background_thread", NULL, NULL, &value, 4) == EINVAL);
  EXPECT(mallctl("tcache.destroy", NULL, NULL, NULL, 0) == EINVAL);
  value = SIZE_MAX, size = 4;
  EXPECT(mallctl("arenas.quantum", &value, &size, NULL, 0) == EINVAL && value >> 32 == UINT32_MAX);
}

static void types(void) {
  const char* const words[] = {"stats.metadata",
                               "stats.retained",
                               "stats.arenas.0.pdirty",
                               "stats.arenas.4096.pmuzzy",
                               "stats.arenas.0.resident",
                               "stats.arenas.0.mapped",
                               "stats.background_thread.num_threads"};
  for (size_t i = 0; i < sizeof words / sizeof *words; ++i) figure(words[i]);
  EXPECT(get("config.stats", sizeof(bool)) && !get("background_thread", sizeof(bool)));
  EXPECT(!get("opt.background_thread", sizeof(bool)));
  get("config.prof", sizeof(bool));
  get("thread.tcache.enabled", sizeof(bool));
  EXPECT(strchr((const char*)get("version", sizeof(char*)), '.') != NULL);
  EXPECT(get("arenas.bin.3.slab_size", sizeof(size_t)) >=
         get("arenas.bin.3.size", sizeof(size_t)) * get("arenas.bin.3.nregs", sizeof(uint32_t)));
  EXPECT(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) == 0);
  EXPECT(mallctl("arena.4096.decay", NULL, NULL, NULL, 0) == 0);
}

// What libraries and exporters read once they have found mallctl.
static void settings(void) {
  const char* const flags[] = {
      "opt.prof",        "opt.prof_active", "opt.abort",        "opt.abort_conf", "opt.zero",
      "opt.stats_print", "prof.active",     "config.lazy_lock", "config.utrace",  "config.xmalloc"};
  for (size_t i = 0; i < sizeof flags / sizeof *flags; ++i) get(flags[i], sizeof(bool));
  const char* const words[] = {"opt.dirty_decay_ms",
                               "opt.muzzy_decay_ms",
                               "arenas.dirty_decay_ms",
                               "arenas.muzzy_decay_ms",
                               "arena.0.dirty_decay_ms",
                               "arena.0.muzzy_decay_ms",
                               "stats.arenas.0.dirty_decay_ms",
                               "stats.arenas.0.muzzy_decay_ms",
                               "stats.arenas.0.retained",
                               "stats.arenas.0.base",
                               "stats.arenas.0.internal",
                               "stats.arenas.0.tcache_bytes",
                               "stats.background_thread.num_runs",
                               "stats.background_thread.run_interval"};
  for (size_t i = 0; i < sizeof words / sizeof *words; ++i) figure(words[i]);
  const char* const texts[] = {"opt.percpu_arena", "opt.dss", "opt.junk", "opt.zero_realloc"};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; ++i) {
    EXPECT(strlen((const char*)get(texts[i], sizeof(char*))) > 3);
  }
  EXPECT(!get("opt.prof", sizeof(bool)) &&
         *(const char*)get("config.malloc_conf", sizeof(char*)) == 0);
  EXPECT(get("opt.tcache", sizeof(bool)) == get("thread.tcache.enabled", sizeof(bool)));
  EXPECT(get("thread.arena", sizeof(unsigned)) < get("opt.narenas", sizeof(unsigned)));
  EXPECT(get("arenas.nhbins", sizeof(unsigned)) <=
         get("arenas.nbins", sizeof(unsigned)) + get("arenas.nlextents", sizeof(unsigned)));
  const size_t cached = get("arenas.tcache_max", sizeof(size_t));
  EXPECT(cached == nallocx(cached, 0) && cached == get("opt.tcache_max", sizeof(size_t)));
  EXPECT(get("arenas.bin.0.nshards", sizeof(uint32_t)) == 1);
  EXPECT(mallctl("thread.idle", NULL, NULL, NULL, 0) == 0);
  bool on = true;
  EXPECT(mallctl("prof.active", NULL, NULL, &on, sizeof on) == ENOENT);

  void* block = malloc(1);
  unsigned arena = 99;
  size_t size = sizeof arena;
  EXPECT(mallctl("arenas.lookup", &arena, &size, &block, sizeof block) == 0 && arena == 0);
  free(block);
}

static int order(unsigned arena, const char* what, void* value, size_t size) {
  char name[64];
  snprintf(name, sizeof name, "arena.%u.%s", arena, what);
  return mallctl(name, NULL, NULL, value, size);
}

static int bind_thread(unsigned arena) {
  return mallctl("thread.arena", NULL, NULL, &arena, sizeof arena);
}

// As BIND does for each of its memory contexts, and more often than there are numbers.
static void short_lived_arenas(void) {
  for (int round = 0; round < 4200; ++round) {
    const unsigned arena = get("arenas.create", sizeof(unsigned));
    ssize_t time = 10;
    EXPECT(order(arena, "dirty_decay_ms", &time, sizeof time) == 0);
    EXPECT(order(arena, "muzzy_decay_ms", &time, sizeof time) == 0);
    EXPECT(order(arena, "dirty_decay_ms", &time, 1) == EINVAL);
    time = -2;
    EXPECT(order(arena, "dirty_decay_ms", &time, sizeof time) == EFAULT);
    EXPECT(bind_thread(arena) == 0 && get("thread.arena", sizeof(unsigned)) == arena);
    EXPECT(bind_thread(4000) == EFAULT && bind_thread(0) == 0);
    EXPECT(order(arena, "destroy", NULL, 0) == 0);
    EXPECT(order(arena, "destroy", NULL, 0) == EFAULT);
  }
  EXPECT(order(0, "destroy", NULL, 0) == EFAULT && order(4096, "destroy", NULL, 0) == EFAULT);

  const unsigned arena = get("arenas.create", sizeof(unsigned));
  char name[64];
  snprintf(name, sizeof name, "arena.%u.initialized", arena);
  figure("stats.allocated");  // jemalloc's answer is as old as its epoch
  EXPECT(get(name, sizeof(bool)) && order(arena, "destroy", NULL, 0) == 0);
  EXPECT(!get(name, sizeof(bool)));
}

// With no thread cache, which jemalloc would want flushed before a reset.
static int flags_for(unsigned arena) { return (int)((arena + 1) << 20 | 1 << 8); }

static unsigned arena_of(void* block) {
  unsigned arena = 0;
  size_t size = sizeof arena;
  EXPECT(mallctl("arenas.lookup", &arena, &size, &block, sizeof block) == 0);
  return arena;
}

// The purge empties the checked library's quarantine.
static size_t left_allocated(void) {
  EXPECT(order(4096, "purge", NULL, 0) == 0);
  return figure("stats.allocated");
}

// Leaves blocks of every kind in the arena. Others it frees, and `kept` may take their places.
static void fill_arena(unsigned arena, uint64_t* random, char** kept, size_t count,
                       int kept_flags) {
  for (size_t i = 0; i < count; ++i) {
    const size_t size = random_size(random, i % 200 == 0 ? 20 : 12);
    char* block = mallocx(size, flags_for(arena) | (i % 7 == 0 ? 8 | kZero : 0));
    if (i % 5 == 0) block = rallocx(block, 3 * size, flags_for(arena));
    EXPECT(arena_of(memset(block, 1, size)) == arena);
    if (i % 3 == 0) dallocx(block, flags_for(arena));
    if (i % 3 == 1 && i % 2 == 0) free(block);
    EXPECT(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) == 0);
    kept[i] = memset(mallocx(size < 32 ? 32 : size, kept_flags), (int)(i % 100 + 2), 32);
  }
}

static void* drop_arenas(void* index) {
  enum { kCount = 1500 };
  char* kept[kCount];
  uint64_t random = (uintptr_t)index;
  const unsigned other = get("arenas.create", sizeof(unsigned));
  for (int round = 0; round < 12; ++round) {
    const unsigned arena = get("arenas.create", sizeof(unsigned));
    for (int use = 0; use < 2; ++use) {
      fill_arena(arena, &random, kept, kCount, round % 2 ? flags_for(other) : 0);
      EXPECT(order(arena, use == 0 ? "reset" : "destroy", NULL, 0) == 0);
      // Had one of the others been freed, these would overwrite it.
      for (size_t size = 32; size < 4096; size += 16) {
        memset(mallocx(size, flags_for(other)), 0, size);
      }
      for (size_t i = 0; i < kCount; ++i) {
        EXPECT(all_are(kept[i], 0, 32, (char)(i % 100 + 2)));
        EXPECT((arena_of(kept[i]) == other) == round % 2);
        dallocx(kept[i], 1 << 8);
      }
    }
  }
  EXPECT(order(other, "destroy", NULL, 0) == 0);
  return NULL;
}

// Arenas go with their blocks, and with no others.
static void drop_on(size_t threads) {
  const size_t before = figure("stats.allocated");
  on_threads(threads, drop_arenas);
  EXPECT(left_allocated() < before + MIB);
  EXPECT(order(0, "reset", NULL, 0) == EFAULT);
}

static void dropping(void) { drop_on(1); }
static void dropping_together(void) { drop_on(4); }

static size_t of_arena(unsigned arena, const char* what) {
  char name[64];
  snprintf(name, sizeof name, "stats.arenas.%u.%s", arena, what);
  return figure(name);
}

static void counting(void) {
  const unsigned arena = get("arenas.create", sizeof(unsigned));
  const size_t of_the_rest = of_arena(0, "small.allocated");
  for (int i = 0; i < 8000; ++i) mallocx(1024, flags_for(arena));
  void* const large = mallocx(4 * MIB, flags_for(arena));
  const size_t cut = xallocx(large, 2 * MIB, 0, flags_for(arena));
  EXPECT(of_arena(arena, "small.allocated") == 8000 * KIB);
  EXPECT(of_arena(arena, "large.allocated") == cut);
  EXPECT(of_arena(arena, "pactive") * figure("arenas.page") >= 8000 * KIB + cut);
  EXPECT(of_arena(0, "small.allocated") < of_the_rest + 4000 * KIB);
  EXPECT(order(arena, "reset", NULL, 0) == 0);
  EXPECT(of_arena(arena, "small.allocated") == 0 && of_arena(arena, "large.allocated") == 0);
}

static unsigned shared_arena;

static void* allocate_while_bound(void* unused) {
  EXPECT(bind_thread(shared_arena) == 0 && order(shared_arena, "destroy", NULL, 0) == EFAULT);
  EXPECT(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) == 0);
  for (int i = 0; i < 3000; ++i) {
    void* const blocks[] = {malloc(1000), calloc(1, 100), realloc(malloc(10), 300),
                            aligned_alloc(64, 640)};
    for (size_t each = 0; each < 4; ++each) EXPECT(arena_of(blocks[each]) == shared_arena);
  }
  void* const apart = mallocx(1000, flags_for(0));
  EXPECT(arena_of(apart) == 0);
  dallocx(apart, flags_for(0));
  return unused;
}

// The threads end while they are bound.
static void bound_threads(void) {
  const size_t before = figure("stats.allocated");
  shared_arena = get("arenas.create", sizeof(unsigned));
  on_threads(3, allocate_while_bound);
  EXPECT(figure("stats.allocated") > before + 16 * MIB);
  EXPECT(order(shared_arena, "destroy", NULL, 0) == 0);
  EXPECT(left_allocated() < before + MIB);
}

static size_t of_bin(const char* format, unsigned bin, size_t size) {
  char name[64];
  snprintf(name, sizeof name, format, bin);
  return get(name, size);
}

// Redis and Valkey subtract these from each other, unsigned, while their other threads run on.
static void invariants(void) {
  enum { kBlocks = 3000 };
  static void* blocks[kBlocks];
  uint64_t random = 1;
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < kBlocks; ++i) blocks[i] = malloc(random_size(&random, 10 + round % 8));
    const size_t allocated = figure("stats.allocated");
    size_t blocks_of[256];
    const unsigned bins = get("arenas.nbins", sizeof(unsigned));
    for (unsigned bin = 0; bin < bins; ++bin) {
      blocks_of[bin] = of_bin("stats.arenas.4096.bins.%u.curregs", bin, sizeof(size_t));
    }
    for (int i = 0; i < kBlocks; ++i) {
      if (i % 10 != 0 || round % 2) free(blocks[i]);
    }
    const size_t active = get("stats.active", sizeof(size_t));
    size_t in_slabs = 0;
    for (unsigned bin = 0; bin < bins; ++bin) {
      const size_t slabs = of_bin("stats.arenas.4096.bins.%u.curslabs", bin, sizeof(size_t));
      const size_t places = of_bin("arenas.bin.%u.nregs", bin, sizeof(uint32_t));
      const size_t slab_size = of_bin("arenas.bin.%u.slab_size", bin, sizeof(size_t));
      EXPECT(slabs <= blocks_of[bin] && blocks_of[bin] <= slabs * places);
      EXPECT(places == slab_size / of_bin("arenas.bin.%u.size", bin, sizeof(size_t)));
      in_slabs += slabs > 0 ? (slabs - 1) * slab_size : 0;
    }
    EXPECT(allocated <= active && active <= get("stats.mapped", sizeof(size_t)));
    EXPECT(in_slabs <= active + active / 32);
  }
}

static void mibs(void) {
  size_t mib[8], depth = 8, previous = 0;
  EXPECT(mallctlnametomib("arenas.bin.0.size", mib, &depth) == 0 && depth == 4);
  const unsigned bins = get("arenas.nbins", sizeof(unsigned));
  size_t value = 0, size = sizeof value;
  for (mib[2] = 0; mib[2] < bins; ++mib[2], previous = value) {
    EXPECT(mallctlbymib(mib, depth, &value, &size, NULL, 0) == 0);
    // Some classes serve only aligned requests.
    EXPECT(value > previous &&
           (value == nallocx(value, 0) || value == nallocx(value, kAlignedTo256)));
  }
  mib[2] = 999;
  EXPECT(mallctlbymib(mib, depth, &value, &size, NULL, 0) == ENOENT);
  EXPECT(mallctlbymib(mib, 2, &value, &size, NULL, 0) == ENOENT);
  mib[0] = 99999;
  EXPECT(mallctlbymib(mib, depth, &value, &size, NULL, 0) == ENOENT);
  EXPECT(mallctlnametomib("arenas.nothing", mib, &depth) == ENOENT);
  depth = 2;
  EXPECT(mallctlnametomib("arenas.bin.0.size", mib, &depth) == 0 && depth == 2 && mib[2] == 999);
}

// As Redis does for Lua, from 7.4.
static void own_arena(void) {
  const unsigned arena = get("arenas.create", sizeof(unsigned));
  unsigned cache = get("tcache.create", sizeof(unsigned));
  EXPECT(get("arenas.narenas", sizeof(unsigned)) == arena + 1);
  const int flags = (int)((arena + 1) << 20 | (cache + 2) << 8);
  dallocx(rallocx(mallocx(10, flags), 1000, flags), flags);
  char name[64];
  snprintf(name, sizeof name, "stats.arenas.%u.large.allocated", arena);
  EXPECT(figure(name) == 0);
  EXPECT(mallctl("tcache.flush", NULL, NULL, &cache, sizeof cache) == 0);
  EXPECT(mallctl("tcache.destroy", NULL, NULL, &cache, sizeof cache) == 0);
}

static void statistics(void) {
  enum { kBlocks = 100000 };
  static void* blocks[kBlocks];
  const size_t before = figure("stats.allocated");
  const size_t resident = figure("stats.resident");
  for (int i = 0; i < kBlocks; ++i) blocks[i] = malloc(i == 0 ? 10 * MIB : 1024);
  const size_t allocated = figure("stats.allocated");
  EXPECT(allocated == before + 10 * MIB + (kBlocks - 1) * 1024);
  EXPECT(figure("stats.arenas.0.large.allocated") == 10 * MIB);
  EXPECT(figure("stats.arenas.4096.small.allocated") == allocated - 10 * MIB);
  const size_t active = figure("stats.active");
  EXPECT(active >= allocated && active < allocated + MIB && active < figure("stats.resident"));
  EXPECT(figure("stats.arenas.0.pactive") * figure("arenas.page") == active);
  EXPECT(figure("arenas.bin.31.size") == 1024);
  const size_t out_of_slabs = figure("stats.arenas.0.bins.31.curregs");
  EXPECT(out_of_slabs >= kBlocks - 1 && out_of_slabs < kBlocks + 1000);
  const size_t room =
      figure("stats.arenas.0.bins.31.curslabs") * get("arenas.bin.31.nregs", sizeof(uint32_t));
  EXPECT(room >= out_of_slabs && room < out_of_slabs + 1000);

  for (int i = 0; i < kBlocks; ++i) free(blocks[i]);
  EXPECT(figure("stats.allocated") == before && figure("stats.resident") > resident);
  EXPECT(mallctl("arena.4096.purge", NULL, NULL, NULL, 0) == 0);
  EXPECT(figure("stats.resident") == resident);

  for (int i = 0; i < kBlocks; ++i) blocks[i] = malloc(1024);
  for (int i = 0; i < kBlocks; ++i) free(blocks[i]);
  ssize_t at_once = 0;
  EXPECT(order(0, "dirty_decay_ms", &at_once, sizeof at_once) == 0);
  EXPECT(figure("stats.resident") == resident);
}

static long faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// What Redis's cron asks, from its very first round. Any other system call is fatal.
static void cron(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getrusage, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  touch_stack();
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  const long before = faults();
  for (int round = 0; round < 100; ++round) {
    figure("stats.resident");
    figure("stats.active");
    figure("stats.allocated");
    nallocx(round + 1, 0);
  }
  _exit((int)(faults() - before));
}

static void print(void* file, const char* text) { fputs(text, file); }

static void reports(void) {
  void* const block = malloc(10 * MIB);
  malloc_stats_print(NULL, NULL, NULL);
  malloc_stats_print(print, stdout, "gJ");
  free(block);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(sizes),
                               CASE(early),
                               CASE(moving),
                               CASE(in_place),
                               CASE(errors),
                               CASE(types),
                               CASE(mibs),
                               CASE(own_arena),
                               CASE(statistics),
                               CASE(cron),
                               CASE(reports),
                               CASE(zeroing),
                               CASE(settings),
                               CASE(short_lived_arenas),
                               CASE(counting),
                               CASE(dropping),
                               CASE(dropping_together),
                               CASE(bound_threads),
                               CASE(invariants),
                               {NULL, NULL}};
  return run_case(cases, argc, argv);
}
