// A figure that the user picks from a load's output.
#pragma once

#include <optional>
#include <regex>
#include <string>
#include <string_view>

#include "cli/compare/statistics.hpp"

namespace hugeslab::cli {

class Metric {
 public:
  // "REGEX", "less:REGEX", "more:REGEX" or "more=NAME:REGEX". Throws Error.
  explicit Metric(const std::string& text);

  const std::string& name() const { return name_; }
  Better better() const { return better_; }
  bool is_time() const { return is_time_; }  // as far as the output has shown

  // From the last line that matches. Throws Error if there is none, or it has no number.
  double pick(std::string_view output);

 private:
  double value_of(const std::string& captured, const std::string& following);

  std::string name_;
  Better better_ = Better::kLess;
  std::regex pattern_;
  bool is_time_ = false;
  std::optional<std::string> unit_outside_;  // the letters after the group
};

}  // namespace hugeslab::cli
