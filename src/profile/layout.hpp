// The profile's layout: what a process shows to `hugeslab profile`, which reads it from outside.
//
// This is a released format. Fields are only ever appended; a reader takes those that it knows and
// sees the missing ones as zero. kVersion changes only if a field changes its meaning.
#pragma once

#include <cstdint>

namespace hugeslab::profile {

inline constexpr uint32_t kVersion = 1;

inline constexpr uint32_t kMaxDepth = 64;
// A sample stands for a fractional number of blocks, so counts of blocks are in these parts.
inline constexpr uint64_t kPartsPerBlock = 256;

// An estimate for the whole program, not a count of samples.
struct Amount {
  uint64_t bytes;  // as asked for
  uint64_t parts;
};

// A call stack that allocates. Site 0 has no stack, and takes what the table had no room for.
struct Site {
  uint64_t hash;  // of the stack; zero while the entry is vacant
  uint32_t first_frame;
  uint32_t depth;  // written last
  Amount live;
  Amount allocated;
};

// A sampled block that is still live. Its address is at the same index of `addresses`.
struct Sample {
  uint64_t size;
  uint64_t parts;
  uint64_t site;
};

// In place of an address.
inline constexpr uint64_t kVacant = 0;
inline constexpr uint64_t kChanging = 1;

struct Table {
  uint64_t address;
  uint32_t count;
  uint32_t size;  // of an entry
};

// All zeros while the profiler is off.
struct Header {
  uint32_t version;
  uint32_t size;        // of this struct
  uint64_t started_ns;  // since 1970
  uint64_t interval;    // the mean distance between samples, in bytes
  uint64_t paused;

  Table sites;
  Table frames;  // return addresses, the innermost of each site first
  Table addresses;
  Table samples;
  uint64_t used_sites;
  uint64_t used_frames;

  // Samples that met a full table.
  uint64_t untracked;  // counted as allocated, but not as live
  uint64_t shortened;  // filed under their innermost frames
  uint64_t unfiled;    // filed under site 0
};

}  // namespace hugeslab::profile
