// Findings, as `doctor --json` and `status --json` give them.
#pragma once

#include "cli/common/json.hpp"
#include "cli/review/findings.hpp"

namespace hugeslab::cli {

inline Json encode_findings(const Findings& findings) {
  constexpr const char* kLevels[] = {"ok", "warning", "failure"};
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"level", kLevels[finding.level]},
                    {"topic", finding.topic},
                    {"text", finding.text},
                    {"fix", or_null(finding.fix)}});
  }
  return list;
}

}  // namespace hugeslab::cli
