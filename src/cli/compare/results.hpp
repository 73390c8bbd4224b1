// What a comparison has found, and the three ways to show it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/compare/statistics.hpp"

namespace hugeslab::cli {

struct Measure {
  enum Unit { kSeconds, kCount, kBytes, kNumber };

  std::string key;  // in JSON; empty for a metric
  std::string title;
  Unit unit;
  Better better = Better::kLess;
};

// Every comparison has these, and then the user's metrics.
enum MeasureIndex { kTime, kCpuTime, kPageFaults, kStartUp, kPeakMemory, kFirstMetric };
std::vector<Measure> usual_measures();

struct Run {
  unsigned turn = 0;                           // its place in the round, from zero
  std::vector<std::optional<double>> figures;  // one for each measure
};

struct Standing {
  std::string name;
  std::string library;
  std::string malloc_owner;  // as seen in the running program; empty if it never was
  std::string heap;
  std::vector<Run> runs;  // one for each whole round
};

struct Results {
  std::vector<std::string> command;
  std::string load;
  std::vector<Measure> measures;
  std::vector<Standing> contenders;  // hugeslab is the first
  std::set<std::string> notes;
  std::string stopped;  // why there are fewer rounds than were asked for

  size_t rounds() const { return contenders[0].runs.size(); }
  // Empty, or nothing, unless every round has that figure.
  std::vector<double> values(size_t contender, size_t measure) const;
  std::optional<double> figure(size_t contender, size_t measure) const;
  std::optional<Difference> difference(size_t rival, size_t measure) const;
};

// The wording that the table and the report share.
std::string format_figure(double value, Measure::Unit unit);
std::string format_change(double change);
std::string format_interval(const Difference& difference);
std::string format_verdict(const Difference& difference);
std::string format_server(const Standing& contender);
std::string summarize(const Results& results);  // a sentence on time

std::string to_table(const Results& results);
std::string to_json(const Results& results);
std::string to_html(const Results& results);

}  // namespace hugeslab::cli
