// All arenas of the process as one heap, which is how glibc's and jemalloc's interfaces see them.
#pragma once

#include "api/blocks.hpp"
#include "api/checked/extras.hpp"
#include "report/totals.hpp"

namespace hugeslab::api {

inline report::Totals summarize() {
  report::Totals sum;
  for (const process::Arena* arena : process::arenas()) sum += report::totals(arena->heap);
  return sum;
}

// Returns free growth to the kernel. False if there was none.
inline bool trim() {
  if constexpr (kChecked) checked::empty_quarantines();  // or scattered blocks would pin it all
  size_t returned = 0;
  for (process::Arena* arena : process::arenas()) {
    const process::Call call(arena);
    returned += arena->heap.trim();
  }
  return returned != 0;
}

}  // namespace hugeslab::api
