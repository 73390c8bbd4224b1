// A copy of another process's profile. The process runs on meanwhile.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "profile/layout.hpp"

namespace hugeslab::profile {

// Copies bytes out of the process, or throws.
using Reader = std::function<void(uint64_t address, void* out, size_t bytes)>;

struct Snapshot {
  struct Block {
    uint64_t address;
    uint64_t parts;
    size_t site;  // an index into `sites`
  };
  struct Site {
    std::vector<uint64_t> stack;
    Amount live;
    Amount allocated;
  };

  Header header;
  std::vector<Site> sites;  // those that have had a sample
  std::vector<Block> blocks;
};

// A request that the process has yet to obey counts as done: it has hardly allocated since.
Header read_header(const Reader& reader, uint64_t address);
// Throws Error, with ENODATA and the cause.
void require_on(const Header& header);

// Throws Error: ENODATA if the profiler is off, EBADMSG if it makes no sense. The process may be
// hostile.
Snapshot read(const Reader& reader, uint64_t header);

}  // namespace hugeslab::profile
