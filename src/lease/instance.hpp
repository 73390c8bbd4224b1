// An instance: one file of filled, zeroed huge pages.
#pragma once

#include "config/plan.hpp"
#include "os/file.hpp"

namespace hugeslab::lease {

struct Instance {
  os::Fd file;        // map it MAP_SHARED; the mapping keeps the lease, so close it afterwards
  config::Plan plan;  // the nodes' pages, back to back in this order
};

// Fills a new instance from the kernel's pool, as it stands. Throws Error, naming the short node
// or the cgroup limit. The caller's memory policy is as before.
Instance fill(const config::Arena& arena, const config::Plan& plan);

}  // namespace hugeslab::lease
