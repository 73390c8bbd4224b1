// api SCENARIO [ARGUMENT]: hugeslab.h as a C11 program uses it. Unless a scenario says otherwise,
// "heap" serves malloc, and "packets" is 16 MiB that don't grow.
#include <errno.h>
#include <hugeslab/hugeslab.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "expect.h"

#define GIB ((size_t)1 << 30)
#define FAILS(call, result, code) (clear_errno(), (call) == (result) && errno == (code))

static const char* argument;

static void clear_errno(void) { errno = 0; }

static hugeslab_arena* open_arena(const char* name) {
  hugeslab_arena* arena = hugeslab_arena_open(name, NULL, 0);
  EXPECT(arena != NULL);
  return arena;
}

static hugeslab_stats stats_of(const hugeslab_arena* arena) {
  hugeslab_stats stats;
  EXPECT(hugeslab_arena_stats(arena, &stats, sizeof stats) == 0);
  return stats;
}

// The checked library holds freed blocks back, and they count as live.
static int has_live(const hugeslab_arena* arena, uint64_t bytes) {
  const int checked = argument != NULL && strcmp(argument, "checked") == 0;
  return checked || stats_of(arena).live_bytes == bytes;
}

static int is_filled(const void* block, size_t size, unsigned char byte) {
  const unsigned char* bytes = block;
  return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void blocks(void) {
  hugeslab_arena* packets = open_arena("packets");
  EXPECT(open_arena("packets") == packets && packets != hugeslab_malloc_arena());
  EXPECT(open_arena("heap") == hugeslab_malloc_arena());
  hugeslab_range range;
  EXPECT(hugeslab_arena_ranges(packets, &range, sizeof range, 1) >= 1);

  const size_t sizes[] = {0, 1, 24, 64, 1500, 2048, 9000, 64 * KIB, 256 * KIB, MIB + 1};
  for (size_t index = 0; index < sizeof sizes / sizeof *sizes; ++index) {
    for (size_t alignment = 1; alignment <= 2 * MIB; alignment *= 2) {
      void* const all[] = {hugeslab_alloc_aligned(packets, alignment, sizes[index]),
                           hugeslab_alloc_on_node(packets, range.node, alignment, sizes[index]),
                           hugeslab_alloc(packets, sizes[index])};
      for (int which = 0; which < 3; ++which) {
        EXPECT(hugeslab_arena_of(all[which]) == packets && (uintptr_t)all[which] % 16 == 0);
        EXPECT(which == 2 || (uintptr_t)all[which] % alignment == 0);
        EXPECT(malloc_usable_size(all[which]) >= sizes[index]);
        memset(all[which], which, sizes[index]);
      }
      for (int which = 0; which < 3; ++which) {
        EXPECT(is_filled(all[which], sizes[index], which));
        free(all[which]);
      }
    }
  }

  char* grown = realloc(memset(hugeslab_alloc(packets, 100), 7, 100), MIB);
  EXPECT(hugeslab_arena_of(grown) == packets && is_filled(grown, 100, 7));
  free(grown);

  EXPECT(FAILS(hugeslab_alloc(NULL, 1), NULL, EINVAL));
  EXPECT(FAILS(hugeslab_alloc(packets, SIZE_MAX), NULL, ENOMEM));
  EXPECT(FAILS(hugeslab_alloc_aligned(packets, 48, 1), NULL, EINVAL));
  EXPECT(FAILS(hugeslab_alloc_aligned(packets, 0, 1), NULL, EINVAL));
  EXPECT(FAILS(hugeslab_alloc_aligned(packets, SIZE_MAX / 2 + 1, 1), NULL, ENOMEM));
  EXPECT(FAILS(hugeslab_alloc_on_node(packets, 1000, 16, 1), NULL, ENODEV));
  EXPECT(FAILS(hugeslab_arena_of(&range), NULL, ENOENT));
}

static void full(void) {
  static void* taken[16 * MIB / 2048];
  const size_t most = sizeof taken / sizeof *taken;
  hugeslab_arena* packets = open_arena("packets");
  hugeslab_region* region = hugeslab_region_create(packets);
  const hugeslab_stats before = stats_of(hugeslab_malloc_arena());

  errno = 0;
  const size_t count = hugeslab_alloc_batch(packets, 2048, taken, most);
  EXPECT(count > most * 3 / 4 && count < most && errno == ENOMEM);
  EXPECT(FAILS(hugeslab_alloc(packets, 2048), NULL, ENOMEM));
  EXPECT(FAILS(hugeslab_region_alloc(region, 100), NULL, ENOMEM));
  const hugeslab_stats full = stats_of(packets);
  EXPECT(full.failed_allocations >= 3 && full.grown_bytes == 0 && full.room_bytes < MIB);
  EXPECT(full.first_failure_time > 0 && full.last_failure_time >= full.first_failure_time);
  EXPECT(full.growths == 0 && full.first_growth_time == 0 && full.last_growth_time == 0);

  const hugeslab_stats after = stats_of(hugeslab_malloc_arena());
  EXPECT(has_live(hugeslab_malloc_arena(), before.live_bytes) && after.failed_allocations == 0);
  void* block = malloc(2048);
  EXPECT(after.drains == 0 && hugeslab_arena_of(block) == hugeslab_malloc_arena());
  free(block);

  hugeslab_free_batch(taken, count);
  EXPECT(hugeslab_region_alloc(region, 100) != NULL);
}

static void mixed_batches(void) {
  hugeslab_arena* const arenas[] = {open_arena("packets"), hugeslab_malloc_arena()};
  const uint64_t live = stats_of(arenas[1]).live_bytes;
  uint64_t random = 1;
  for (int round = 0; round < 300; ++round) {
    void* all[400] = {NULL};
    size_t sizes[400] = {0};
    for (size_t done = 0; done < 300; ++done) {  // leaves a null between the bursts
      const size_t size = random_size(&random, 19);
      const size_t count = next_random(&random) % (size > 8 * KIB ? 2 : 100);
      hugeslab_arena* arena = arenas[next_random(&random) % 2];
      EXPECT(hugeslab_alloc_batch(arena, size, all + done, count) == count);
      for (const size_t end = done + count; done < end; ++done) {
        EXPECT(hugeslab_arena_of(all[done]) == arena);
        memset(all[done], (int)done, sizes[done] = size);
      }
    }
    for (size_t index = 0; index < 400; ++index) EXPECT(is_filled(all[index], sizes[index], index));
    for (int swaps = round % 2 * 400; swaps > 0; --swaps) {
      void** other = &all[next_random(&random) % 400];
      void* block = *other;
      *other = all[swaps - 1];
      all[swaps - 1] = block;
    }
    hugeslab_free_batch(all, 400);
  }
  EXPECT(has_live(arenas[0], 0) && has_live(arenas[1], live));
  EXPECT(FAILS(hugeslab_alloc_batch(arenas[0], 8, NULL, 1), 0, EINVAL));
  hugeslab_free_batch(NULL, 0);
}

// Random allocations, marks and rewinds, against a list of the objects that must be intact.
static void regions(void) {
  enum { kObjects = 1500 };
  static struct {
    hugeslab_mark before;
    void* start;
    size_t size;
  } objects[kObjects];
  hugeslab_arena* packets = open_arena("packets");
  const uint64_t live = stats_of(hugeslab_malloc_arena()).live_bytes;
  hugeslab_region* region = hugeslab_region_create(packets);
  EXPECT(hugeslab_range_of(packets, region) == -1);

  uint64_t random = 1;
  size_t count = 0;
  for (int step = 0; step < 40000; ++step) {
    if (count == kObjects || (count != 0 && next_random(&random) % 200 == 0)) {
      for (size_t index = 0; index < count; ++index) {
        EXPECT(is_filled(objects[index].start, objects[index].size, index));
      }
      count = next_random(&random) % count;
      EXPECT(hugeslab_region_rewind(region, objects[count].before) == 0);
    }
    const size_t size = random_size(&random, 15) - 1;
    const size_t alignment = (size_t)1 << next_random(&random) % (step % 16 == 0 ? 15 : 6);
    objects[count].before = hugeslab_region_mark(region);
    void* object = hugeslab_region_alloc_aligned(region, alignment, size);
    EXPECT(hugeslab_range_of(packets, object) >= 0 && (uintptr_t)object % alignment == 0);
    objects[count].start = memset(object, (int)count, objects[count].size = size);
    ++count;
  }
  hugeslab_region_reset(region);
  EXPECT(has_live(packets, 0));
  hugeslab_region_destroy(region);
  hugeslab_region_destroy(NULL);
  EXPECT(has_live(hugeslab_malloc_arena(), live));
}

static void marks(void) {
  hugeslab_region* region = hugeslab_region_create(open_arena("packets"));
  hugeslab_region* other = hugeslab_region_create(open_arena("packets"));
  EXPECT(hugeslab_region_alloc(region, 0) != hugeslab_region_alloc(region, 0));
  EXPECT(hugeslab_region_alloc(other, 1) != NULL);

  const hugeslab_mark early = hugeslab_region_mark(region);
  void* object = hugeslab_region_alloc(region, 100);
  const hugeslab_mark late = hugeslab_region_mark(region);
  EXPECT(FAILS(hugeslab_region_rewind(other, early), -1, EINVAL));
  for (int again = 0; again < 2; ++again) {
    EXPECT(hugeslab_region_rewind(region, early) == 0);
    EXPECT(FAILS(hugeslab_region_rewind(region, late), -1, EINVAL));
    EXPECT(hugeslab_region_alloc(region, 100) == object);
  }
  hugeslab_region_reset(region);
  EXPECT(FAILS(hugeslab_region_rewind(region, early), -1, EINVAL));
  EXPECT(hugeslab_region_alloc(region, 1000) != NULL);  // likely the same chunk again
  EXPECT(FAILS(hugeslab_region_rewind(region, early), -1, EINVAL));

  EXPECT(FAILS(hugeslab_region_alloc(region, SIZE_MAX), NULL, ENOMEM));
  EXPECT(FAILS(hugeslab_region_alloc_aligned(region, 0, 1), NULL, EINVAL));
  EXPECT(FAILS(hugeslab_region_alloc_aligned(region, 24, 1), NULL, EINVAL));
  EXPECT(FAILS(hugeslab_region_create(NULL), NULL, EINVAL));
}

// A device may write anywhere in the ranges. The heap and its regions must not mind.
static void scribble(void) {
  hugeslab_arena* packets = open_arena("packets");
  hugeslab_region* region = hugeslab_region_create(packets);
  hugeslab_range ranges[64];
  const int count = hugeslab_arena_ranges(packets, ranges, sizeof *ranges, 64);
  size_t bytes = 0;
  for (int index = 0; index < count; ++index) bytes += ranges[index].length;
  EXPECT(bytes == stats_of(packets).arena_bytes - stats_of(packets).metadata_bytes);

  uint64_t random = 1;
  void* held[500] = {NULL};
  for (int step = 1; step <= 10000; ++step) {
    void** slot = &held[next_random(&random) % 500];
    free(*slot);
    *slot = hugeslab_alloc(packets, random_size(&random, 13));
    EXPECT(*slot != NULL);
    EXPECT(hugeslab_region_alloc(region, random_size(&random, 13)) != NULL);
    if (step % 1000 != 0) continue;
    for (int index = 0; index < count; ++index) {
      memset(ranges[index].start, 0xa5, ranges[index].length);
    }
    hugeslab_region_reset(region);
  }
  hugeslab_free_batch(held, 500);
  EXPECT(has_live(packets, 0));
}

// Prints the alignment that all ranges have, up to 2 MiB, and their bytes. All blocks are in one.
static void range_shape(void) {
  hugeslab_arena* arena = open_arena(argument);
  hugeslab_range ranges[64];
  const int count = hugeslab_arena_ranges(arena, ranges, sizeof *ranges, 64);
  size_t bits = 2 * MIB;
  size_t bytes = 0;
  for (int index = 0; index < count; ++index) {
    bits |= (uintptr_t)ranges[index].start | ranges[index].length;
    bytes += ranges[index].length;
  }
  printf("%zu %zu\n", bits & -bits, bytes);
  for (size_t size = 300 * KIB; size != 0; size /= 5) {
    for (char* block; (block = hugeslab_alloc(arena, size)) != NULL;) {
      const int range = hugeslab_range_of(arena, block);
      EXPECT(range >= 0 && hugeslab_range_of(arena, block + size - 1) == range);
    }
  }
}

// Growth would be mapped around there, and once was.
static void foreign_mappings(void) {
  char* const grown = malloc(100 * MIB);
  EXPECT(hugeslab_arena_of(grown + 50 * MIB) == hugeslab_malloc_arena());
  const uintptr_t places[] = {(uintptr_t)grown + 50 * MIB, (uintptr_t)grown - GIB};
  free(grown);
  malloc_trim(0);
  for (size_t index = 0; index < 2; ++index) {
    char* const wanted = (char*)(places[index] & -MIB);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    EXPECT(mmap(wanted, MIB, PROT_READ | PROT_WRITE, flags, -1, 0) == wanted);
    EXPECT(FAILS(hugeslab_arena_of(wanted), NULL, ENOENT));
    // Nor does it become the arena's when that grows past it.
    free(malloc(2 * GIB));
    EXPECT(FAILS(hugeslab_arena_of(wanted), NULL, ENOENT));
    malloc_trim(0);
  }
}

// "packets" has over 1 GiB on a node.
static void fences(void) {
  hugeslab_arena* packets = open_arena("packets");
  hugeslab_range ranges[64];
  const int count = hugeslab_arena_ranges(packets, ranges, sizeof *ranges, 64);
  EXPECT(count >= 2 && hugeslab_arena_ranges(packets, NULL, 0, 0) == count);
  for (int index = 0; index < count; ++index) {
    char* start = ranges[index].start;
    EXPECT(ranges[index].length <= GIB && hugeslab_range_of(packets, start) == index);
    EXPECT(hugeslab_range_of(packets, start + ranges[index].length - 1) == index);
    EXPECT(hugeslab_range_of(packets, start + ranges[index].length) != index);
    EXPECT(hugeslab_range_of(packets, start - 1) != index);
  }
  EXPECT(FAILS(hugeslab_alloc(packets, GIB + 1), NULL, ENOMEM));
  hugeslab_node_stats node;
  EXPECT(hugeslab_arena_nodes(packets, &node, sizeof node, 1) == 1 && node.room_bytes > GIB);
  void* const largest = hugeslab_alloc(packets, node.largest_free_run_bytes);
  EXPECT(largest != NULL && node.largest_free_run_bytes > GIB / 2);
  free(largest);

  static void* taken[64 * KIB];
  const size_t sizes[] = {3 * MIB + 1, 40 * MIB, 320 * KIB, 160 * KIB, 224 * KIB};
  for (size_t which = 0; which < sizeof sizes / sizeof *sizes; ++which) {
    const size_t got = hugeslab_alloc_batch(packets, sizes[which], taken, 64 * KIB);
    EXPECT(got != 0 && got * malloc_usable_size(taken[0]) > GIB);
    for (size_t index = 0; index < got; ++index) {
      const char* block = taken[index];
      const int range = hugeslab_range_of(packets, block);
      EXPECT(range >= 0 && hugeslab_range_of(packets, block + sizes[which] - 1) == range);
    }
    hugeslab_free_batch(taken, got);
  }
}

// "packets" serves malloc, and has over 1 GiB on a node.
static void unfenced(void) {
  hugeslab_arena* packets = open_arena("packets");
  EXPECT(FAILS(hugeslab_arena_ranges(packets, NULL, 0, 0), -1, E2BIG));
  EXPECT(FAILS(hugeslab_range_of(packets, hugeslab_alloc(packets, 1)), -1, E2BIG));
}

static void figures(void) {
  hugeslab_arena* packets = open_arena("packets");
  void* burst[1000];
  EXPECT(hugeslab_alloc_batch(packets, 1024, burst, 1000) == 1000);
  EXPECT(hugeslab_alloc(packets, MIB) != NULL);
  const hugeslab_stats stats = stats_of(packets);
  EXPECT(stats.live_bytes == 1000 * KIB + MIB && stats.large_bytes == MIB);
  EXPECT(!stats.serves_malloc && stats_of(hugeslab_malloc_arena()).serves_malloc);

  static hugeslab_node_stats nodes[64];
  static hugeslab_core_stats cores[8192];
  static hugeslab_class_stats classes[256];
  uint64_t live = 0;
  uint64_t room = 0;
  uint64_t refills = 0;
  for (int row = hugeslab_arena_nodes(packets, nodes, sizeof *nodes, 64); row-- > 0;) {
    live += nodes[row].live_bytes;
    room += nodes[row].free_bytes;
  }
  for (int row = hugeslab_arena_cores(packets, cores, sizeof *cores, 8192); row-- > 0;) {
    refills += cores[row].refills;
  }
  EXPECT(live == stats.live_bytes && room == stats.free_bytes);
  EXPECT(refills == stats.refills && refills != 0);
  int row = hugeslab_arena_classes(packets, classes, sizeof *classes, 256);
  EXPECT(row > 0);
  while (row-- > 0) EXPECT(classes[row].live_bytes == (classes[row].size == KIB ? 1000 * KIB : 0));

  // Callers built against an older header and a newer one.
  struct {
    hugeslab_stats known;
    uint64_t added;
  } newer;
  memset(&newer, 0xff, sizeof newer);
  EXPECT(hugeslab_arena_stats(packets, &newer.known, offsetof(hugeslab_stats, live_bytes)) == 0);
  EXPECT(newer.known.arena_bytes == stats.arena_bytes && newer.known.live_bytes == UINT64_MAX);
  EXPECT(hugeslab_arena_stats(packets, &newer.known, sizeof newer) == 0 && newer.added == 0);
  uint64_t sizes[3] = {0, 0, 1};
  EXPECT(hugeslab_arena_classes(packets, (void*)sizes, sizeof *sizes, 2) > 2);
  EXPECT(sizes[0] == classes[0].size && sizes[1] == classes[1].size && sizes[2] == 1);
  EXPECT(FAILS(hugeslab_arena_stats(packets, NULL, sizeof stats), -1, EINVAL));
  EXPECT(FAILS(hugeslab_arena_nodes(NULL, nodes, sizeof *nodes, 1), -1, EINVAL));

  printf("{\"backing\": \"%s\", \"front\": \"%s\"", stats.backing, stats.front);
#define PRINT(field) printf(", \"" #field "\": %" PRIu64, stats.field)
  PRINT(page_size), PRINT(arena_bytes), PRINT(metadata_bytes), PRINT(live_bytes);
  PRINT(cached_bytes), PRINT(free_bytes), PRINT(peak_bytes), PRINT(large_blocks);
  PRINT(room_bytes), PRINT(growths), PRINT(refused_forks);
  EXPECT(puts("}") >= 0 && fflush(stdout) == 0);
  pause_for_test();
}

// Prints errno and the reason. Failing often must use nothing up.
static void refusal(void) {
  char why[HUGESLAB_WHY_SIZE];
  for (int attempt = 0; attempt < 20; ++attempt) {
    EXPECT(hugeslab_arena_open(argument, why, sizeof why) == NULL);
  }
  printf("%s %s\n", strerrorname_np(errno), why);
  char cut[] = "xxxxx";
  EXPECT(hugeslab_arena_open(argument, cut, 4) == NULL && strlen(cut) == 3 && cut[4] == 'x');
}

// The file has "a0" to "a15" too.
static void too_many(void) {
  char name[16];
  for (int index = 0; index < 15; ++index) {
    snprintf(name, sizeof name, "a%d", index);
    free(hugeslab_alloc(open_arena(name), 1));
    EXPECT(strcmp(stats_of(open_arena(name)).name, name) == 0);
  }
  EXPECT(FAILS(hugeslab_arena_open("a15", NULL, 0), NULL, EMFILE));
}

static void print_verdict(void) {
  char why[HUGESLAB_WHY_SIZE];
  const unsigned failed = hugeslab_verify(HUGESLAB_CHECK_ALL, why, sizeof why);
  EXPECT(failed == HUGESLAB_CHECK_MALLOC || hugeslab_verify(~failed, NULL, 0) == 0);
  printf("%u %s\n", failed, why);
}

static void verdict(void) {
  if (argument != NULL) open_arena(argument);
  print_verdict();
}

static void verdict_after_growth(void) {
  void* block = malloc(100 * MIB);
  EXPECT(hugeslab_arena_of(block) == hugeslab_malloc_arena());
  EXPECT(FAILS(hugeslab_range_of(hugeslab_malloc_arena(), block), -1, ENOENT));
  print_verdict();
  free(block);
}

// Only a drain can get back what the other core has cached, which the second block needs.
static void verdict_after_drain(void) {
  hugeslab_arena* packets = open_arena("packets");
  const size_t all = stats_of(packets).room_bytes - MIB;
  move_to_cpu(0);
  void* cached[16];
  for (int index = 0; index < 16; ++index)
    cached[index] = hugeslab_alloc(packets, (100 + 10 * index) * KIB);
  for (int index = 0; index < 16; ++index) free(cached[index]);
  move_to_cpu(1);
  EXPECT(hugeslab_alloc(packets, all) != NULL && stats_of(packets).drains != 0);
  print_verdict();
}

static void verdict_after_failure(void) {
  EXPECT(hugeslab_alloc(open_arena("packets"), 17 * MIB) == NULL);
  // As programs pass HUGESLAB_CHECK_ALL that were built against 0.2.0.
  EXPECT((hugeslab_verify(0x7f, (char[1]){0}, 1) & HUGESLAB_CHECK_FAILED) != 0);
  EXPECT((hugeslab_verify(0x3f, (char[1]){0}, 1) & HUGESLAB_CHECK_FAILED) != 0);
  EXPECT(hugeslab_verify(HUGESLAB_CHECK_GROWN | HUGESLAB_CHECK_CHILD, NULL, 0) == 0);
  print_verdict();
}

static void verdict_after_split(void) {
  EXPECT(madvise(aligned_alloc(2 * MIB, 2 * MIB), 4096, MADV_DONTNEED) == 0);
  print_verdict();
}

// Even the pages of a file that is in memory must be mapped.
static const char unread_table[600 * KIB] = {1};

__attribute__((noinline)) static void serve_request(hugeslab_arena* packets) {
  volatile char deep[150 * KIB];
  for (size_t at = 0; at < sizeof deep; at += KIB)
    deep[at] = ((const volatile char*)unread_table)[4 * at];
  for (size_t size = 1; size <= 4 * KIB; size += size / 3 + 1) {
    free(malloc(size));
    free(hugeslab_alloc(packets, size));
  }
}

static void* warm_and_serve(void* cpu) {
  hugeslab_arena* packets = open_arena("packets");
  move_to_cpu((size_t)cpu);
  EXPECT(strcmp(argument, "cold") == 0 || hugeslab_warm(256 * KIB) == 0);
  const uint64_t refills = stats_of(packets).refills;
  const long faults = faults_so_far();
  serve_request(packets);
  const long faults_now = faults_so_far();
  printf("%ld %" PRIu64 "\n", faults_now - faults, stats_of(packets).refills - refills);
  return NULL;
}

// Prints the page faults and refills of the first request, of the main thread and then of another.
static void first_request(void) {
  warm_and_serve((void*)0);
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, warm_and_serve, (void*)1) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
}

static void* warm_all(void* unused) {
  EXPECT(hugeslab_warm(SIZE_MAX) == 0 && hugeslab_warm(0) == 0);
  return unused;
}

static void warm_coroutine(void) { warm_all(NULL); }

// It overruns no stack, and takes nothing of an arena that is nearly full.
static void warming_within_limits(void) {
  hugeslab_arena* packets = open_arena("packets");
  EXPECT(hugeslab_alloc(packets, stats_of(packets).room_bytes - MIB) != NULL);
  warm_all(NULL);

  pthread_attr_t small;
  pthread_t thread;
  EXPECT(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 128 * KIB) == 0);
  EXPECT(pthread_create(&thread, &small, warm_all, NULL) == 0 && pthread_join(thread, NULL) == 0);

  static ucontext_t caller, coroutine;
  char* const stack = mmap(NULL, 256 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(mprotect(stack + 128 * KIB, 128 * KIB, PROT_READ | PROT_WRITE) == 0);
  EXPECT(getcontext(&coroutine) == 0);
  coroutine.uc_stack = (stack_t){.ss_sp = stack + 128 * KIB, .ss_size = 128 * KIB};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, warm_coroutine, 0);
  EXPECT(swapcontext(&caller, &coroutine) == 0);
  EXPECT(stats_of(packets).cached_bytes == 0 && stats_of(packets).drains == 0);
}

static void forked(void) {
  hugeslab_arena* packets = open_arena("packets");
  hugeslab_region* region = hugeslab_region_create(packets);
  char* object = memset(hugeslab_region_alloc(region, 1000), 1, 1000);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT(is_filled(object, 1000, 1) && open_arena("packets") == packets);
    memset(object, 2, 1000);
    hugeslab_region_destroy(region);
    EXPECT(hugeslab_range_of(packets, memset(hugeslab_alloc(packets, 4096), 3, 4096)) >= 0);
    _exit(0);
  }
  int status = -1;
  EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
  EXPECT(is_filled(object, 1000, 1));
}

#define SCENARIO(name) {#name, name}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*run)(void);
  } scenarios[] = {SCENARIO(blocks),
                   SCENARIO(full),
                   SCENARIO(mixed_batches),
                   SCENARIO(regions),
                   SCENARIO(marks),
                   SCENARIO(scribble),
                   SCENARIO(range_shape),
                   SCENARIO(foreign_mappings),
                   SCENARIO(fences),
                   SCENARIO(unfenced),
                   SCENARIO(figures),
                   SCENARIO(refusal),
                   SCENARIO(too_many),
                   SCENARIO(verdict),
                   SCENARIO(verdict_after_growth),
                   SCENARIO(verdict_after_drain),
                   SCENARIO(verdict_after_failure),
                   SCENARIO(verdict_after_split),
                   SCENARIO(first_request),
                   SCENARIO(warming_within_limits),
                   SCENARIO(forked)};
  EXPECT(argc > 1);
  argument = argv[2];
  size_t index = 0;
  while (strcmp(scenarios[index].name, argv[1]) != 0) {
    EXPECT(++index < sizeof scenarios / sizeof *scenarios);
  }
  scenarios[index].run();
}
