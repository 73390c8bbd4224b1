// The load `bursts` of sharing.cpp, on DPDK's mempool with its cache for each core.
//   dpdk_bursts SECONDS
#include <rte_eal.h>
#include <rte_mempool.h>

#include <cstdlib>

#include "burst.hpp"

int main(int argc, char** argv) {
  using namespace hugeslab::bench;
  if (argc != 2) fail("usage: dpdk_bursts SECONDS");
  use_cpus(1);
  std::vector<std::string> words = {argv[0],    "--no-huge",      "--no-shconf",
                                    "--no-pci", "--no-telemetry", "--log-level=error"};
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) {
    fail("DPDK did not start");
  }
  rte_mempool* const pool = rte_mempool_create("bursts", 4095, kBurstBlock, 256, 0, nullptr,
                                               nullptr, nullptr, nullptr, SOCKET_ID_ANY, 0);
  if (pool == nullptr) fail("DPDK has no room for the mempool");
  print_time(in_bursts(
      {.seconds = std::strtod(argv[1], nullptr)},
      [pool](void** blocks) { return rte_mempool_get_bulk(pool, blocks, kBurst) == 0; },
      [pool](void** blocks) { rte_mempool_put_bulk(pool, blocks, kBurst); }));
}
