// Whether anonymous memory can be swapped for a copy on other pages without anybody noticing.
#pragma once

#include <span>

namespace hugeslab::os {

// Each returns null, or else a clause that says what is in the way. They make only bare system
// calls, so that they can run while the other threads are held.

// The kernel or a device may write to the old pages, past the page tables or past a held thread.
const char* outside_writer();
// The program has given some pages other properties than the rest, which the copy would lack.
const char* unlike_pages(std::span<char> range);

}  // namespace hugeslab::os
