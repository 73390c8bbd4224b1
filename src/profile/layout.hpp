// The profile's layout: what a process shows to `hugeslab profile`, which reads it from outside.
// It changes only with report::kVersion.
#pragma once

#include <cstdint>

namespace hugeslab::profile {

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
  uint64_t count;
};

// The one thing that the command writes. The process obeys when malloc next leaves its fast path.
struct Request {
  uint64_t interval;  // to start afresh with; zero to stop
  uint64_t started_ns;
  int32_t refusal;  // the answer: an errno, or zero
  // Not zero until the process has obeyed. It is written last, and is a byte because the kernel
  // promises to copy nothing larger in one piece.
  uint8_t ticket;
};

struct Header {
  Request request;
  uint64_t is_on;       // the rest is valid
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
