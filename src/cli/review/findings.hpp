// What `check` and `doctor` have to say.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/plan.hpp"

namespace hugeslab::cli {

struct Finding {
  enum Level { kOk, kWarning, kFailure };

  Level level;
  std::string topic;
  std::string text;
  std::string fix = {};  // empty if all is well, or if the text has it
};

using Findings = std::vector<Finding>;

// What is valid TOML but will disappoint: accounts that don't exist, a size that lacks its unit,
// a fork without the kernel or the privilege for it. What several arenas share is said once.
void review_file(const config::Config& file, Findings& findings);

// Pages that a file takes from the kernel's pools, by size and node. A `hugetlb` arena counts once.
struct NodeDemand {
  size_t reserved = 0;
  size_t hugetlb = 0;
};
using PoolDemand = std::map<unsigned, NodeDemand>;
using Demand = std::map<size_t, PoolDemand>;
Demand pool_demand(const config::Config& file, const os::Topology& topology);

}  // namespace hugeslab::cli
