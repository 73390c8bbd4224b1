// Address space and the pages behind it. A call that fails leaves errno set.
#pragma once

#include "os/units.hpp"

namespace hugeslab::os {

size_t page_size();

// Address space alone, aligned to a huge page: inaccessible, uncharged, and not in core dumps.
char* reserve(size_t bytes);

// Makes reserved space into zeroed memory, rounding outwards to pages. May be repeated.
bool commit(void* start, size_t bytes);

// Lets reserved space read as zero, which is neither charged nor filled by mlockall.
bool make_readable(void* start, size_t bytes);

// Gives committed pages back. They stay committed, and read as zero. Fails on locked pages.
bool discard(void* start, size_t bytes);

// Gives committed pages back and leaves the space reserved.
bool decommit(void* start, size_t bytes);

// Lets the kernel take committed pages if it needs them before they are next written. Until then
// their contents are undefined. Fails on locked pages.
bool abandon(void* start, size_t bytes);

// Asks for transparent huge pages, or for none.
void use_huge_pages(void* start, size_t bytes, bool huge);

// Later faults take the node's pages while it has any.
bool prefer_node(void* start, size_t bytes, unsigned node);

// Takes the faults now, and reports what a touch would answer with a signal.
bool populate(void* start, size_t bytes, bool for_write = true);

}  // namespace hugeslab::os
