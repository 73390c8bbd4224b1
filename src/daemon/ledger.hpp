// One node's account with the kernel's pool: how many of its pages the daemon added.
#pragma once

#include <algorithm>
#include <cstddef>

namespace hugeslab::daemon {

struct Ledger {
  size_t added = 0;
  size_t size = 0;    // the node's persistent pages, when last seen
  size_t target = 0;  // differs from `size` while a resize is under way

  // Books what has happened since. A resize may have got anywhere up to its target, whether it was
  // granted short or the daemon was killed. Other growth is an operator's, and stays. Other
  // shrinking counts against our pages first, so that we never take back more than is ours.
  void observe(size_t now) {
    if (now > size) added += std::min(now, std::max(size, target)) - size;
    if (now < size) added -= std::min(added, size - now);
    size = target = now;
  }
};

}  // namespace hugeslab::daemon
