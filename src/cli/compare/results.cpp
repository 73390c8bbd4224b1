#include "cli/compare/results.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "cli/common/text.hpp"
#include "config/values.hpp"

namespace hugeslab::cli {

std::vector<Measure> usual_measures() {
  return {{"seconds", "time", Measure::kSeconds},
          {"cpu_seconds", "CPU time", Measure::kSeconds},
          {"page_faults", "page faults", Measure::kCount},
          {"startup_seconds", "start-up", Measure::kSeconds},
          {"peak_bytes", "peak memory", Measure::kBytes}};
}

std::vector<double> Results::values(size_t contender, size_t measure) const {
  std::vector<double> values;
  for (const Run& run : contenders[contender].runs) {
    const std::optional<double>& figure = run.figures[measure];
    if (!figure) return {};
    values.push_back(*figure);
  }
  return values;
}

std::optional<double> Results::figure(size_t contender, size_t measure) const {
  const std::vector<double> all = values(contender, measure);
  return all.empty() ? std::nullopt : std::optional(typical(all));
}

std::optional<Difference> Results::difference(size_t rival, size_t measure) const {
  const std::vector<double> ours = values(0, measure);
  const std::vector<double> theirs = values(rival, measure);
  if (rival == 0 || ours.empty() || theirs.empty()) return std::nullopt;
  return judge(ours, theirs, measures[measure].better);
}

std::string format_figure(double value, Measure::Unit unit) {
  const auto digits = [](double number) {
    return std::abs(number) < 999 ? fmt::format("{:.4g}", number) : fmt::format("{:.0f}", number);
  };
  if (unit == Measure::kBytes) return config::format_size(std::llround(value));
  if (unit == Measure::kCount) return fmt::format("{:.0f}", value);
  if (unit == Measure::kNumber) return digits(value);
  if (value >= 1) return digits(value) + " s";
  return value >= 1e-3 ? digits(value * 1e3) + " ms" : digits(value * 1e6) + " us";
}

std::string format_change(double change) {
  if (change >= 1e4) return "over x10000";
  if (change >= 9) return fmt::format("x{:.0f}", change + 1);
  return fmt::format("{:+.{}f}%", 100 * change, change >= 1 ? 0 : 1);
}

std::string format_interval(const Difference& difference) {
  if (!difference.interval) return "";
  return format_change(difference.interval->low) + " to " +
         format_change(difference.interval->high);
}

std::string format_verdict(const Difference& difference) {
  if (difference.verdict != Verdict::kInconclusive) return word(difference.verdict);
  if (!difference.interval) return "inconclusive: needs more rounds";
  if (!difference.rounds_needed) return fmt::format("inconclusive: within {}%", 100 * kLeastChange);
  return fmt::format("inconclusive: needs {} rounds", *difference.rounds_needed);
}

std::string format_server(const Standing& contender) {
  if (contender.malloc_owner.empty()) {
    return (contender.library.empty() ? "its own" : contender.library) + " (not seen running)";
  }
  return contender.malloc_owner + (contender.heap.empty() ? "" : ", on " + contender.heap);
}

std::string summarize(const Results& results) {
  if (results.rounds() == 0) return "No round was completed.";
  std::vector<std::string> names[3];
  for (size_t rival = 1; rival < results.contenders.size(); ++rival) {
    const Verdict verdict = results.difference(rival, kTime).value_or(Difference()).verdict;
    names[static_cast<int>(verdict)].push_back(results.contenders[rival].name);
  }
  constexpr const char* kPhrases[] = {"hugeslab is ahead of", "hugeslab is behind",
                                      "it is inconclusive against"};
  std::vector<std::string> clauses;
  for (size_t i = 0; i < std::size(names); ++i) {
    if (names[i].empty()) continue;
    clauses.push_back(fmt::format("{} {}", kPhrases[i], fmt::join(names[i], ", ")));
  }
  return fmt::format("On time, after {}, {}.", count_of(results.rounds(), "round"),
                     fmt::join(clauses, "; "));
}

}  // namespace hugeslab::cli
