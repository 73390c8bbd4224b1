// The way from a function's frame to its caller's, from the tables that C++ exceptions use.
//
// libgcc's unwinder believes those tables: it follows them into memory that is not there, and
// aborts on an instruction that it doesn't know. This only reads them, and gives up on what it
// can't say.
#pragma once

#include <cstdint>
#include <optional>

namespace hugeslab::profile {

// Offsets are in words. The CFA is the stack pointer that the caller had before its call.
struct FrameRule {
  enum Base : uint64_t { kNone, kSp, kFp, kCfa };

  Base cfa_base : 2;          // kNone if the stack ends here
  uint64_t cfa_is_saved : 1;  // it is read from that place
  int64_t cfa_offset : 22;
  Base pc_base : 2;
  int64_t pc_offset : 17;
  Base fp_base : 2;  // kNone if the register has kept its value
  int64_t fp_offset : 17;
  uint64_t is_signal : 1;  // the caller was interrupted, and made no call
};
static_assert(sizeof(FrameRule) == sizeof(uint64_t));

// At that instruction. `index` is the .eh_frame_hdr of its object.
std::optional<FrameRule> find_frame_rule(const void* index, uintptr_t address);

}  // namespace hugeslab::profile
