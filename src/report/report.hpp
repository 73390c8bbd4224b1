// All the figures of a process on hugeslab, from its statistics layout.
#pragma once

#include <string>

#include "report/totals.hpp"

namespace hugeslab::report {

struct Core : CoreCounts {
  unsigned node = 0;             // that serves it
  uint64_t home_bytes = 0;       // the SuperSlabs that it was the last to make its home in
  uint64_t home_free_bytes = 0;  // their free slabs
};

struct Node : Totals {
  unsigned id = 0;
  uint64_t address = 0;  // of its part of the arena
  // Slabs in use, 0 to 32, for each SuperSlab of the arena and for each grown one.
  std::vector<uint8_t> occupancy;
  std::vector<uint8_t> grown_occupancy;
};

struct Arena {
  std::string name;
  std::string config_path;  // as the process sees it; empty if there is none
  std::string backing;      // "reserved", "hugetlb", "thp" or "copy"
  std::string chosen_backing;
  std::string fallback;  // why it is not as chosen; empty if it is
  std::string front;     // "rseq" or "portable"
  std::string when_full;
  bool serves_malloc = false;
  bool is_child = false;  // of the holder: on a copy, or started small
  uint64_t shared_inode =
      0;  // if it is shared; then all but `history` is the same for every holder
  uint64_t page_size = 0;
  History history;
  Totals total;
  std::vector<Node> nodes;
  std::vector<Core> cores;  // those that have a front
  std::vector<ClassTotals> classes;
};

struct Report {
  std::string version;  // of the library
  std::vector<Arena> arenas;
};

Arena read(Memory memory, const ArenaRecord& record);

// The address of the block, from the text of /proc/PID/maps.
std::optional<uint64_t> find_block(std::string_view maps);

// These throw Error: EPROTO if the block is of another layout, and EBADMSG if it makes no sense.
Report read(const Reader& reader, uint64_t block);

// Where the process keeps its profile::Header.
uint64_t find_profile(const Reader& reader, uint64_t block);

// The run that holds each address, or one of no blocks.
std::vector<Run> read_runs(const Reader& reader, uint64_t block,
                           std::span<const uint64_t> addresses);

}  // namespace hugeslab::report
