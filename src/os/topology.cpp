#include "os/topology.hpp"

#include <dirent.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "os/file.hpp"

namespace hugeslab::os {
namespace {

constexpr char kCpuDir[] = "/sys/devices/system/cpu/";
constexpr char kNodeDir[] = "/sys/devices/system/node/";

// The numbers in a file that the kernel wrote as "0-3,8" or as "10 20".
std::vector<unsigned> read_numbers(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  std::vector<unsigned> numbers;
  for (const char* at = text.c_str(); *at >= '0' && *at <= '9';) {
    char* end = nullptr;
    const unsigned first = std::strtoul(at, &end, 10);
    const unsigned last = *end == '-' ? std::strtoul(end + 1, &end, 10) : first;
    for (unsigned number = first; number <= last; ++number) numbers.push_back(number);
    at = *end == '\0' ? end : end + 1;
  }
  return numbers;
}

std::string node_dir(unsigned node) { return kNodeDir + ("node" + std::to_string(node)); }

// From the node's links, because its cpulist leaves out CPUs that are offline.
std::vector<unsigned> cpus_of(unsigned node) {
  std::vector<unsigned> cpus;
  if (DIR* dir = opendir(node_dir(node).c_str())) {
    while (const dirent* entry = readdir(dir)) {
      unsigned cpu = 0;
      if (std::sscanf(entry->d_name, "cpu%u", &cpu) == 1) cpus.push_back(cpu);
    }
    closedir(dir);
  }
  return cpus;
}

// The raw call returns the size of the kernel's own mask, which covers every possible CPU.
Topology topology_from_affinity() {
  cpu_set_t mask[kMaxCpus / CPU_SETSIZE] = {};
  size_t bytes = sizeof(long);
  while (bytes < CPU_ALLOC_SIZE(kMaxCpus) && syscall(SYS_sched_getaffinity, 0, bytes, mask) < 0)
    bytes *= 2;
  Topology topology;
  for (unsigned cpu = 0; cpu < bytes * 8; ++cpu) {
    topology.cpus.push_back({.present = true, .online = CPU_ISSET_S(cpu, bytes, mask) != 0});
  }
  return topology;
}

}  // namespace

std::vector<unsigned> nodes_with_memory() {
  auto nodes = read_numbers(std::string(kNodeDir) + "has_memory");
  if (nodes.empty()) nodes.push_back(0);
  return nodes;
}

Topology read_topology() {
  const auto possible = read_numbers(std::string(kCpuDir) + "possible");
  if (possible.empty()) return topology_from_affinity();

  const auto with_memory = nodes_with_memory();
  Topology topology;
  topology.cpus.resize(possible.back() + 1, {.node = with_memory[0]});
  const auto each = [&](const std::vector<unsigned>& cpus, auto change) {
    for (const unsigned cpu : cpus) {
      if (cpu < topology.cpus.size()) change(topology.cpus[cpu]);
    }
  };
  each(read_numbers(std::string(kCpuDir) + "present"), [](auto& cpu) { cpu.present = true; });
  each(read_numbers(std::string(kCpuDir) + "online"), [](auto& cpu) { cpu.online = true; });
  if (with_memory.size() < 2) return topology;

  for (const unsigned node : read_numbers(std::string(kNodeDir) + "online")) {
    const unsigned nearest =
        std::ranges::min(with_memory, {}, [&](unsigned to) { return node_distance(node, to); });
    each(cpus_of(node), [&](auto& cpu) { cpu.node = nearest; });
  }
  return topology;
}

unsigned node_distance(unsigned from, unsigned to) {
  if (from == to) return 0;
  const auto online = read_numbers(std::string(kNodeDir) + "online");
  const auto distances = read_numbers(node_dir(from) + "/distance");
  const size_t column = std::ranges::find(online, to) - online.begin();
  return column < distances.size() ? distances[column] : 255;
}

}  // namespace hugeslab::os
