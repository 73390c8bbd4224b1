#include "cli/compare/metric.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

// std::regex recurses for each character.
constexpr size_t kMaxPatternBytes = 1024;
constexpr size_t kMaxLineBytes = 4096;

const std::map<std::string, double>& units() {
  static const std::map<std::string, double> units = {
      {"", 1},  {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
      {"s", 1}, {"k", 1e3},   {"K", 1e3},   {"M", 1e6},   {"G", 1e9}};
  return units;
}

}  // namespace

Metric::Metric(const std::string& text) {
  if (text.size() > kMaxPatternBytes) {
    throw Error(fmt::format("a pattern may have {} bytes at most.", kMaxPatternBytes));
  }
  std::smatch parts;
  std::regex_search(text, parts, std::regex("^(?:(less|more)(?:=([^:]+))?:)?"));
  const std::string pattern = parts.suffix();
  name_ = parts[2].matched ? parts[2].str() : pattern;
  if (parts[1] == "more") better_ = Better::kMore;
  try {
    pattern_ = pattern;
  } catch (const std::regex_error& error) {
    throw Error(fmt::format("'{}' is no regular expression of ECMAScript's kind: {}", pattern,
                            error.what()));
  }
  if (pattern_.mark_count() == 0) {
    throw Error(
        fmt::format("'{}' has no group. Put the number in one, as in 'p99: ([0-9.]+)'.", pattern));
  }
}

double Metric::pick(std::string_view output) {
  while (!output.empty()) {
    const size_t start = output.find_last_of("\r\n") + 1;  // zero if there is none
    const std::string line(output.substr(start, kMaxLineBytes));
    if (std::smatch match; std::regex_search(line, match, pattern_) && match[1].matched) {
      return value_of(match[1], std::string(match[1].second, line.end()));
    }
    output = output.substr(0, start == 0 ? 0 : start - 1);
  }
  throw Error(fmt::format("no line of the output matches --metric '{}'.", name_));
}

double Metric::value_of(const std::string& captured, const std::string& following) {
  static const std::regex thousands(R"(,(?=\d{3}(?!\d)))");
  static const std::regex letters(R"(^\s*((?:µ|[A-Za-z])*))");
  const auto word_at = [](const std::string& text) {
    std::smatch match;
    std::regex_search(text, match, letters);
    return std::pair(match[1].str(), match.suffix().str());
  };

  const std::string text = std::regex_replace(captured, thousands, "");
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const auto [unit, rest] = word_at(end);
  if (end == text.c_str() || !std::isfinite(number) || !units().contains(unit) ||
      rest.find_first_not_of(' ') != std::string::npos) {
    throw Error(
        fmt::format("--metric '{}' picked {:?}, which is no number. Its first group may "
                    "hold one, and one of ns, us, ms, s, k, M and G.",
                    name_, captured));
  }
  is_time_ |= unit.ends_with('s');

  // Some loads print 900us in one run and 1.1ms in the next.
  const std::string after = word_at(following).first;
  const std::string outside = unit.empty() && units().contains(after) ? after : "";
  if (unit_outside_.has_value() && *unit_outside_ != outside) {
    throw Error(
        fmt::format("the unit after --metric '{}' changed from {:?} to {:?}. Take the "
                    "unit into the group, as in '([0-9.]+ ?[a-zA-Z]*)'.",
                    name_, *unit_outside_, outside));
  }
  unit_outside_ = outside;
  return number * units().at(unit);
}

}  // namespace hugeslab::cli
