#include <fmt/format.h>

#include "cli/common/text.hpp"
#include "cli/compare/results.hpp"
#include "os/text.hpp"

namespace hugeslab::cli {
namespace {

std::string painted_verdict(const Difference& difference) {
  constexpr Colour kColours[] = {Colour::kGreen, Colour::kRed, Colour::kFaint};
  return paint(format_verdict(difference), kColours[static_cast<int>(difference.verdict)]);
}

void add_measure(Table& table, const Results& results, size_t index) {
  const Measure& measure = results.measures[index];
  for (size_t who = 0; who < results.contenders.size(); ++who) {
    const auto figure = results.figure(who, index);
    if (!figure) continue;
    std::vector<std::string> row = {who == 0 ? printable(measure.title) : "",
                                    printable(results.contenders[who].name),
                                    format_figure(*figure, measure.unit)};
    if (who == 1 && index >= kFirstMetric) {
      row[0] = measure.better == Better::kMore ? "(more wins)" : "(less wins)";
    }
    if (const auto difference = results.difference(who, index)) {
      row.insert(row.end(), {format_change(difference->change), format_interval(*difference),
                             painted_verdict(*difference)});
    }
    table.add(std::move(row));
  }
}

}  // namespace

std::string to_table(const Results& results) {
  if (results.rounds() == 0) return summarize(results) + '\n';
  Table servers("ll", {"CONTENDER", "MALLOC FROM"});
  for (const Standing& contender : results.contenders) {
    servers.add({printable(contender.name), printable(format_server(contender))});
  }
  Table figures("llrrll", {"MEASURE", "CONTENDER", "MEAN", "HUGESLAB",
                           fmt::format("{}% INTERVAL", 100 * kConfidence), "HUGESLAB IS"});
  for (size_t index = 0; index < results.measures.size(); ++index) {
    if (!results.figure(0, index)) continue;
    if (index != 0) figures.add({});
    add_measure(figures, results, index);
  }
  std::string text = fmt::format("{}\n{}\n{}\n", servers.text(), figures.text(),
                                 paint(printable(summarize(results)), Colour::kBold));
  for (const std::string& note : results.notes) text += "note: " + os::one_line(note) + '\n';
  return text;
}

}  // namespace hugeslab::cli
