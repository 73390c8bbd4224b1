// The output of --json. Keys are for good: add to them, never rename or remove one.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace hugeslab::cli {

using Json = nlohmann::ordered_json;

inline std::string dump(const Json& json, bool one_line) {
  return json.dump(one_line ? -1 : 2, ' ', false, Json::error_handler_t::replace) + '\n';
}

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <typename Figure>
Json or_null(const std::optional<Figure>& figure) {
  return figure ? Json(*figure) : Json();
}

}  // namespace hugeslab::cli
