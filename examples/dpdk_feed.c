// One process receives packets with DPDK, into mbufs on a shared arena. Another gets them by
// pointer and frees them. It needs none of DPDK's run time, and may crash without harm to the
// first.
//
//   cc dpdk_feed.c $(pkg-config --cflags --libs hugeslab libdpdk) -o dpdk_feed
//   hugeslabd --config shared.toml &
//   export HUGESLAB_CONFIG=shared.toml
//   ./dpdk_feed receive 1000 --no-huge --no-shconf --no-pci --iova-mode=va --vdev net_null0 &
//   ./dpdk_feed read 1000
#define ALLOW_EXPERIMENTAL_API 1  // rte_dev_dma_map
#include <err.h>
#include <hugeslab/hugeslab.h>
#include <inttypes.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORT = 0, BURST = 32, QUEUED = 256, DESCRIPTORS = 512, MAX_RANGES = 64 };
enum { MBUF_BYTES = sizeof(struct rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE };

// In the arena's root. It has one writer and one reader.
typedef struct {
  _Alignas(128) atomic_size_t written;
  _Alignas(128) atomic_size_t read;
  struct rte_mbuf* mbufs[QUEUED];
} Queue;
_Static_assert(sizeof(Queue) <= HUGESLAB_ROOT_SIZE, "the queue must fit in the root");

static hugeslab_arena* arena;

static void require(int holds, const char* what) {
  if (!holds) errx(EXIT_FAILURE, "can't %s: %s", what, rte_strerror(rte_errno));
}

// A mempool that holds nothing: its mbufs are blocks of the arena, so any process can free one.

static int open_pool(struct rte_mempool* pool) {
  (void)pool;
  return 0;
}

static unsigned count_mbufs(const struct rte_mempool* pool) { return pool->size; }

static int take_mbufs(struct rte_mempool* pool, void** blocks, unsigned count) {
  const size_t got = hugeslab_alloc_batch(arena, RTE_ALIGN(MBUF_BYTES, 128), blocks, count);
  if (got < count) {
    hugeslab_free_batch(blocks, got);
    return -ENOBUFS;
  }
  for (unsigned i = 0; i < count; ++i) {
    struct rte_mbuf* mbuf = blocks[i];
    *mbuf = (struct rte_mbuf){.buf_addr = mbuf + 1,
                              .buf_iova = (uintptr_t)(mbuf + 1),
                              .buf_len = RTE_MBUF_DEFAULT_BUF_SIZE,
                              .data_off = RTE_PKTMBUF_HEADROOM,
                              .refcnt = 1,
                              .nb_segs = 1,
                              .pool = pool};
  }
  return 0;
}

static int give_mbufs(struct rte_mempool* pool, void* const* blocks, unsigned count) {
  (void)pool;
  hugeslab_free_batch(blocks, count);
  return 0;
}

static struct rte_mempool* create_pool(void) {
  static const struct rte_mempool_ops ops = {.name = "hugeslab",
                                             .alloc = open_pool,
                                             .enqueue = give_mbufs,
                                             .dequeue = take_mbufs,
                                             .get_count = count_mbufs};
  // No cache of its own: the arena has one for each core.
  struct rte_mempool* pool =
      rte_mempool_create_empty("mbufs", DESCRIPTORS + QUEUED, MBUF_BYTES, 0,
                               sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY, 0);
  require(pool != NULL && rte_mempool_register_ops(&ops) >= 0 &&
              rte_mempool_set_ops_byname(pool, ops.name, NULL) == 0,
          "create a mempool");
  rte_pktmbuf_pool_init(pool, NULL);
  return pool;
}

// The device addresses memory as the process does, through the IOMMU.
static void register_arena(void) {
  if (rte_eal_iova_mode() != RTE_IOVA_VA) errx(EXIT_FAILURE, "add --iova-mode=va");
  hugeslab_stats stats;
  hugeslab_arena_stats(arena, &stats, sizeof stats);
  hugeslab_range ranges[MAX_RANGES];
  const int count = hugeslab_arena_ranges(arena, ranges, sizeof *ranges, MAX_RANGES);
  if (count < 1 || count > MAX_RANGES) errx(EXIT_FAILURE, "the arena has %d I/O ranges", count);
  struct rte_eth_dev_info port;
  require(rte_eth_dev_info_get(PORT, &port) == 0, "find a port");
  for (const hugeslab_range* range = ranges; range < ranges + count; ++range) {
    require(rte_extmem_register(range->start, range->length, NULL, 0, stats.page_size) == 0,
            "register a range");
    // A virtual device has nothing to map.
    require(
        rte_dev_dma_map(port.device, range->start, (uintptr_t)range->start, range->length) == 0 ||
            rte_errno == ENOTSUP,
        "map a range for the device");
  }
}

static void receive(Queue* queue, size_t packets) {
  register_arena();
  const struct rte_eth_conf defaults = {0};
  require(
      rte_eth_dev_configure(PORT, 1, 0, &defaults) == 0 &&
          rte_eth_rx_queue_setup(PORT, 0, DESCRIPTORS, SOCKET_ID_ANY, NULL, create_pool()) == 0 &&
          rte_eth_dev_start(PORT) == 0,
      "start the port");
  while (packets > 0) {
    size_t at = atomic_load(&queue->written);
    if (at + BURST > atomic_load(&queue->read) + QUEUED) continue;
    struct rte_mbuf* burst[BURST];
    const size_t got = rte_eth_rx_burst(PORT, 0, burst, BURST);
    const size_t wanted = RTE_MIN(got, packets);
    for (size_t i = 0; i < wanted; ++i) queue->mbufs[at++ % QUEUED] = burst[i];
    atomic_store(&queue->written, at);
    rte_pktmbuf_free_bulk(burst + wanted, got - wanted);
    packets -= wanted;
  }
  // The arena ends with its last holder.
  while (atomic_load(&queue->read) != atomic_load(&queue->written)) rte_pause();
  rte_eth_dev_stop(PORT);
}

// An mbuf's `pool` is an address of the other process, so this one leaves it alone.
static void read_packets(Queue* queue, size_t packets) {
  uint64_t bytes = 0;
  uint64_t sum = 0;
  for (size_t left = packets; left > 0; --left) {
    const size_t at = atomic_load(&queue->read);
    while (atomic_load(&queue->written) == at) rte_pause();
    struct rte_mbuf* mbuf = queue->mbufs[at % QUEUED];
    // Before the free, so that a successor never finds a freed mbuf in the queue.
    atomic_store(&queue->read, at + 1);
    for (unsigned i = 0; i < mbuf->data_len; ++i) sum += rte_pktmbuf_mtod(mbuf, uint8_t*)[i];
    bytes += mbuf->data_len;
    free(mbuf);
  }
  printf("%zu packets, %" PRIu64 " bytes, whose sum is %" PRIu64 "\n", packets, bytes, sum);
}

int main(int argc, char** argv) {
  const int receives = argc > 2 && strcmp(argv[1], "receive") == 0;
  if (!receives && (argc != 3 || strcmp(argv[1], "read") != 0)) {
    errx(2, "usage: dpdk_feed receive PACKETS EAL_OPTION... | dpdk_feed read PACKETS");
  }
  const size_t packets = strtoul(argv[2], NULL, 10);
  char why[HUGESLAB_WHY_SIZE];
  arena = hugeslab_arena_open("mbufs", why, sizeof why);
  if (arena == NULL) errx(EXIT_FAILURE, "%s", why);
  Queue* queue = hugeslab_arena_root(arena);
  if (queue == NULL) errx(EXIT_FAILURE, "the arena needs shared = true");

  if (receives) {
    argv[2] = argv[0];
    require(rte_eal_init(argc - 2, argv + 2) >= 0, "start DPDK");
    receive(queue, packets);
  } else {
    read_packets(queue, packets);
  }
  return EXIT_SUCCESS;
}
