// Threads that race to open "packets", then use regions and pass stamped bursts to each other.
// Prints their page faults. Each one's two getrusage calls mark the span for strace.
#include <hugeslab/hugeslab.h>
#include <stdatomic.h>
#include <string.h>

#include "expect.h"

static _Atomic(void**) handed_on[64];
static atomic_long faults;

static void* work(void* index) {
  hugeslab_arena* packets = hugeslab_arena_open("packets", NULL, 0);
  uint64_t random = (size_t)index;
  touch_stack();
  const long before = faults_so_far();
  hugeslab_region* region = hugeslab_region_create(packets);
  for (int step = 0; step < 20000; ++step) {
    void** burst = hugeslab_alloc_aligned(packets, 64, 32 * sizeof *burst);
    const size_t size = (size_t)16 << next_random(&random) % 8;
    EXPECT(burst != NULL && hugeslab_alloc_batch(packets, size, burst, 32) == 32);
    for (int each = 0; each < 32; ++each) *(void**)burst[each] = &burst[each];
    burst = atomic_exchange(&handed_on[next_random(&random) % 64], burst);
    if (burst != NULL) {
      for (int each = 0; each < 32; ++each) EXPECT(*(void**)burst[each] == &burst[each]);
      hugeslab_free_batch(burst, 32);
      free(burst);
    }
    void* object = memset(hugeslab_region_alloc(region, size * 16), 1, size * 16);
    EXPECT(hugeslab_range_of(packets, object) >= 0);
    if (step % 200 != 0) continue;
    hugeslab_region_reset(region);
    hugeslab_stats stats;
    EXPECT(hugeslab_arena_stats(packets, &stats, sizeof stats) == 0 && stats.live_bytes != 0);
    EXPECT(hugeslab_verify(HUGESLAB_CHECK_GROWN | HUGESLAB_CHECK_FALLBACK, NULL, 0) == 0);
  }
  hugeslab_region_destroy(region);
  faults += faults_so_far() - before;
  return NULL;
}

int main(void) {
  for (int slot = 0; slot < 64; ++slot) handed_on[slot] = NULL;
  faults = 0;
  on_threads(8, work);
  printf("%ld\n", (long)faults);
}
