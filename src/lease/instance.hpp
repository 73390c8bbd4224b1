// An instance: one file of filled, zeroed huge pages.
#pragma once

#include <climits>
#include <cstdint>
#include <span>
#include <string>

#include "config/plan.hpp"
#include "os/error.hpp"
#include "os/file.hpp"

namespace hugeslab::lease {

struct Instance {
  os::Fd file;        // map it MAP_SHARED; the mapping keeps the lease, so close it afterwards
  config::Plan plan;  // the nodes' pages, back to back in this order
  std::string unplaced = {};  // for the log, if its pages may be on other nodes than the plan's
  bool resumed = false;       // not zeroed: as this process left it, before an exec
  uintptr_t address = 0;      // where all map it, if it is shared

  // Where the pages of one of the plan's nodes start in the file.
  off_t offset_of(unsigned node) const;
  // Maps the parts of a plan that this one covers, back to back. Null, with errno set, on failure.
  char* map(const config::Plan& wanted, int protection) const;
};

// Throws Error if this kernel lacks what the arena's keys need on pool pages.
void require_kernel(const config::Arena& arena);

// Fills a new instance from the kernel's pool, as it stands. Throws Error, naming the short node
// or the cgroup limit. The caller's memory policy is as before.
Instance fill(const config::Arena& arena, const config::Plan& plan);

// The same, but only if as many pages are left for another process.
Instance fill_spare(const config::Arena& arena, const config::Plan& plan);

// The steps of fill() follow. The daemon takes them on one thread per node.

// An empty file, which /proc/PID/maps shows as "/memfd:hugeslab:ARENA".
os::Fd create_file(const config::Arena& arena);

// While this lives, the calling thread takes memory from one node only.
class NodeBinding {
 public:
  explicit NodeBinding(unsigned node);
  NodeBinding(const NodeBinding&) = delete;
  ~NodeBinding();

 private:
  static constexpr unsigned kBits = sizeof(long) * CHAR_BIT;
  using Mask = unsigned long[kMaxNodes / kBits];

  bool bound_ = false;
  int old_mode_ = 0;
  Mask old_nodes_ = {};
};

// A mapping of some pages of a file, which it extends as needed. Filling goes through a mapping
// because fallocate holds the file's lock, so nodes would take turns, and obeys RLIMIT_FSIZE.
class Window {
 public:
  static constexpr size_t kMaxBytes = 64 * MiB;
  static constexpr size_t max_pages(size_t page_size) { return ceil_div(kMaxBytes, page_size); }

  Window(const os::Fd& file, size_t page_size, size_t first_page, size_t pages);
  Window(const Window&) = delete;
  ~Window();

  // How many pages, from the first, are now there. Fewer than all if the kernel has no more.
  size_t populate();
  void* page(size_t index) const { return start_ + index * page_size_; }

 private:
  char* start_;
  size_t page_size_;
  size_t pages_;
};

// Why a fill ended early; granted[i] is what plan[i] got. Ask while the file still holds those
// pages, so that a cgroup at its limit can be told from an empty pool.
Error shortage(const config::Arena& arena, const config::Plan& plan,
               std::span<const size_t> granted);

}  // namespace hugeslab::lease
