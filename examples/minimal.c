// A tour of the C API.
//
//   cc minimal.c $(pkg-config --cflags --libs hugeslab) -o minimal
//   HUGESLAB_CONFIG=hugeslab.toml ./minimal
#include <hugeslab/hugeslab.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// malloc's arena, unless HUGESLAB_ARENA names another.
const char hugeslab_default_arena[] = "heap";

enum { BURST = 32, PACKET_SIZE = 2048 };

static void require(int holds, const char* what) {
  if (holds) return;
  perror(what);
  exit(EXIT_FAILURE);
}

int main(void) {
  char why[HUGESLAB_WHY_SIZE];
  hugeslab_arena* packets = hugeslab_arena_open("packets", why, sizeof why);
  if (packets == NULL || hugeslab_verify(HUGESLAB_CHECK_ALL, why, sizeof why) != 0) {
    fprintf(stderr, "%s\n", why);
    return EXIT_FAILURE;
  }

  void* burst[BURST];
  require(hugeslab_alloc_batch(packets, PACKET_SIZE, burst, BURST) == BURST, "a burst");
  printf("the first packet is in range %d\n", hugeslab_range_of(packets, burst[0]));

  hugeslab_region* request = hugeslab_region_create(hugeslab_malloc_arena());
  require(request != NULL, "a region");
  for (int i = 0; i < 1000; ++i) require(hugeslab_region_alloc(request, 48) != NULL, "an object");
  hugeslab_region_destroy(request);  // and all of its objects

  hugeslab_stats stats;
  require(hugeslab_arena_stats(packets, &stats, sizeof stats) == 0, "statistics");
  printf("%s: %" PRIu64 " bytes live on %s\n", stats.name, stats.live_bytes, stats.backing);

  hugeslab_free_batch(burst, BURST);
  return EXIT_SUCCESS;
}
