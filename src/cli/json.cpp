#include "cli/json.hpp"

#include <nlohmann/json.hpp>

namespace hugeslab::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

std::string to_json(const Findings& findings) {
  constexpr const char* kLevels[] = {"ok", "warning", "failure"};
  Json list = Json::array();
  bool ok = true;
  for (const Finding& finding : findings) {
    ok &= finding.level != Finding::kFailure;
    list.push_back({{"level", kLevels[finding.level]},
                    {"topic", finding.topic},
                    {"text", finding.text},
                    {"fix", or_null(finding.fix)}});
  }
  return dump({{"ok", ok}, {"findings", list}});
}

}  // namespace hugeslab::cli
