// The statistics layout: what a process shows to `hugeslab status`, which reads it from outside.
//
// It says what the arenas are and where their heaps lie, so the process does no work to report.
// The reader copies the heap's own structs, so it can read only a library of its own layout.
#pragma once

#include <cstdint>

#include "heap/layout.hpp"
#include "report/figures.hpp"

namespace hugeslab::heap {
class Heap;
}
namespace hugeslab::profile {
struct Header;
}

namespace hugeslab::report {

// Raise it in each release that changes this file, the profile's layout, or what insides.cpp reads.
inline constexpr uint32_t kVersion = 3;
inline constexpr char kMagic[8] = {'h', 'u', 'g', 'e', 's', 'l', 'a', 'b'};

// /proc/PID/maps has an empty memfd with this name, followed by the Block's address in hex.
inline constexpr char kMarker[] = "hugeslab-status-";

inline constexpr size_t kMaxArenas = 16;

struct ArenaRecord {
  char name[64];
  char backing[16];
  char chosen_backing[16];
  char front[16];
  char when_full[16];
  char fallback[256];
  char config_path[512];  // absolute, or empty
  uint64_t serves_malloc;
  uint64_t is_child;
  uint64_t shared_inode;  // of its file, if it is shared
  uint64_t page_size;
  uint64_t boundary_bytes;  // if set, no block crosses a multiple of this from a node's start
  const heap::Heap* heap;
#define HUGESLAB_POINTER(name, kind, help) const heap::Relaxed<uint64_t>* name;
  HUGESLAB_PROCESS_FIGURES(HUGESLAB_POINTER)
};

// The same in every version, so that any command can tell which it has met.
struct Header {
  char magic[8];
  uint32_t version;
  uint32_t size;  // of the Block
};

struct Block {
  Header header;
  char library_version[32];
  uint64_t heap_shape;  // tells apart the builds between two releases
  const profile::Header* profile;
  uint64_t arena_count;
  ArenaRecord arenas[kMaxArenas];
};

}  // namespace hugeslab::report
