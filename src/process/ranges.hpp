// An arena's address space, one part for each node, and the pages that are mapped there.
#pragma once

#include <span>

#include "config/plan.hpp"
#include "heap/heap.hpp"
#include "os/file.hpp"

namespace hugeslab::process {

// For a process that has mapped an instance.
void dump_shared_huge_pages();

// Calls that fail throw Error.
class Ranges {
 public:
  // Each part gets address space of its own. If `grows`, space for growth lies below it, and
  // leaves enough under RLIMIT_AS for the arena to be mapped `mappings` times.
  void reserve(const config::Plan& plan, bool grows, size_t mappings);
  // For a shared arena, whose parts lie back to back. EEXIST if something else is there.
  void reserve_at(uintptr_t address, const config::Plan& plan, const std::string& arena);
  void unreserve();

  // Maps an instance's file, and takes the faults.
  void map_file(const os::Fd& file, const std::string& arena) const;
  void populate(const std::string& arena) const;
  // Transparent huge pages, filled now. If `lazy`, small ones, filled on use.
  void map_anonymous(bool lazy) const;

  // In the order of the plan.
  std::span<const heap::NodeMemory> parts() const { return {parts_, count_}; }
  size_t bytes() const;
  config::Plan plan() const;

 private:
  heap::NodeMemory parts_[heap::Heap::kMaxNodes] = {};
  size_t count_ = 0;
  size_t page_size_ = 0;  // of the plan
};

}  // namespace hugeslab::process
