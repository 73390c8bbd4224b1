#include "daemon/machine.hpp"

#include <hwloc.h>
#include <numa.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "os/error.hpp"
#include "os/file.hpp"

namespace hugeslab::daemon {
namespace {

// Memory hangs off the smallest object that it is local to.
unsigned node_of(hwloc_topology_t machine, hwloc_obj_t object) {
  while (object != nullptr && object->memory_arity == 0) object = object->parent;
  if (object == nullptr) object = hwloc_get_obj_by_type(machine, HWLOC_OBJ_NUMANODE, 0);
  while (object->type != HWLOC_OBJ_NUMANODE) object = object->memory_first_child;
  return object->os_index;
}

// Empty on a kernel without NUMA, whose only node is the whole machine.
std::string node_dir(unsigned node) {
  const std::string nodes = "/sys/devices/system/node";
  if (node == 0 && access(nodes.c_str(), F_OK) != 0) return "";
  return nodes + "/node" + std::to_string(node);
}

KernelPool read_pool_at(const std::string& dir) {
  const auto count = [&](const char* name) -> size_t {
    return std::strtoull(os::read_file(dir + name).value_or("").c_str(), nullptr, 10);
  };
  // A surplus page that is freed lowers two counters, so read until the total stands still.
  for (;;) {
    const KernelPool pool = {count("nr_hugepages"), count("free_hugepages"),
                             count("surplus_hugepages"), count("resv_hugepages")};
    if (pool.total == count("nr_hugepages")) return pool;
  }
}

}  // namespace

os::Topology discover_topology() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) throw_errno("hwloc can't start");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(machine,
                                                                          hwloc_topology_destroy);
  hwloc_topology_set_flags(
      machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(machine) != 0) throw_errno("hwloc can't read the machine's topology");

  // hwloc leaves out offline CPUs, and doesn't tell which node serves a CPU whose own has no
  // memory. There the library's view stands, since it will pick the node for each thread.
  const bool real = hwloc_topology_is_thissystem(machine) != 0;
  os::Topology topology = real ? os::read_topology() : os::Topology();
  for (hwloc_obj_t pu = nullptr; (pu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, pu));) {
    if (pu->os_index >= topology.cpus.size()) topology.cpus.resize(pu->os_index + 1);
    os::Topology::Cpu& cpu = topology.cpus[pu->os_index];
    if (!cpu.present) cpu.node = node_of(machine, pu);
    cpu.present = cpu.online = true;
  }
  return topology;
}

KernelPool read_pool() { return read_pool_at(kPoolDir); }

KernelPool read_pool(unsigned node) {
  const std::string dir = node_dir(node);
  return dir.empty() ? read_pool() : read_pool_at(dir + "/hugepages/hugepages-2048kB/");
}

size_t spare_memory(unsigned node) {
  const std::string dir = node_dir(node);
  const std::string text = os::read_file((dir.empty() ? "/proc" : dir) + "/meminfo").value_or("");
  const auto bytes = [&](const char* label) -> size_t {
    const size_t at = text.find(label);
    if (at == std::string::npos) return 0;
    return std::strtoull(&text[at + std::strlen(label)], nullptr, 10) * KiB;
  };
  const size_t spare = bytes("MemFree:") + bytes("Active(file):") + bytes("Inactive(file):") +
                       bytes("SReclaimable:");
  return spare - std::min({spare, bytes("MemTotal:") / 16, 256 * MiB});
}

std::vector<unsigned> nodes_with_memory() {
  std::vector<unsigned> nodes;
  for (int node = 0; node <= numa_max_node(); ++node) {
    if (numa_node_size64(node, nullptr) > 0) nodes.push_back(node);
  }
  if (nodes.empty()) nodes.push_back(0);  // no NUMA
  return nodes;
}

}  // namespace hugeslab::daemon
