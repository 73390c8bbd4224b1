// One file with no script and no link, so that it can be mailed.
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "cli/common/text.hpp"
#include "cli/compare/results.hpp"
#include "os/text.hpp"

namespace hugeslab::cli {
namespace {

constexpr char kStyle[] = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 1200px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin-bottom: .2em }
h2 { font-size: 1.15em; margin: 1.8em 0 .3em }
h2 small, dt, th, footer, .inconclusive { color: #5d6877; font-weight: normal }
.summary { font-size: 1.15em; margin-top: 0 }
.note { background: #fff6dd; border-left: 4px solid #e0a800; padding: .4em .8em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15em 1.2em }
dd { margin: 0 }
dd, td, h2 { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; table-layout: fixed; font-size: 14px }
th, td { text-align: left; padding: .2em .5em; border-bottom: 1px solid #e3e7ec }
td:nth-child(3) { background: #f5f7fa }
.number { text-align: right; font-variant-numeric: tabular-nums }
.ahead { color: #0a7a3d; font-weight: bold }
.behind { color: #c22a1c; font-weight: bold }
svg { display: block; width: 100%; overflow: visible; font-size: 12px }
svg text { fill: #5d6877 }
footer { margin-top: 2em; font-size: 13px })";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : os::one_line(text)) {
    html += std::string_view("&<>\"'").find(c) != std::string_view::npos
                ? fmt::format("&#{};", static_cast<int>(c))
                : std::string(1, c);
  }
  return html;
}

// Told apart by the colour-blind too.
const char* colour_of(size_t contender) {
  constexpr const char* kRivals[] = {"#e69f00", "#009e73", "#cc79a7",
                                     "#56b4e9", "#d55e00", "#555555"};
  return contender == 0 ? "#0059b3" : kRivals[(contender - 1) % std::size(kRivals)];
}

struct Axis {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  void take(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  // In percent of the plot, which has a margin. What lies outside is at the edge.
  double place(double value) const {
    return high > low ? std::clamp(4 + 92 * (value - low) / (high - low), 0.0, 100.0) : 50;
  }
};

Axis axis_of(const Results& results, size_t measure) {
  Axis axis;
  for (size_t who = 0; who < results.contenders.size(); ++who) {
    for (const double value : results.values(who, measure)) axis.take(value);
  }
  return axis;
}

std::string line(double x1, double y1, double x2, double y2, const char* colour, int width = 1) {
  return fmt::format(
      R"(<line x1="{:.2f}%" y1="{:.2f}%" x2="{:.2f}%" y2="{:.2f}%" stroke="{}" stroke-width="{}"/>)",
      x1, y1, x2, y2, colour, width);
}

std::string dot(double x, double y, const char* colour, const std::string& tip) {
  return fmt::format(R"(<circle cx="{:.2f}%" cy="{:.2f}%" r="4" fill="{}" fill-opacity=".7">)"
                     "<title>{}</title></circle>",
                     x, y, colour, escaped(tip));
}

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.2f}%" y="{:.2f}%" dy="4" text-anchor="{}">{}</text>)", x, y,
                     anchor, escaped(text));
}

std::string svg(int height, const std::string& shapes) {
  return fmt::format(R"(<svg height="{}" role="img">{}</svg>)", height, shapes);
}

std::string tip(size_t round, double value, Measure::Unit unit) {
  return fmt::format("round {}: {}", round + 1, format_figure(value, unit));
}

std::string plot_runs(const Results& results, size_t who, size_t measure, const Axis& axis) {
  const std::vector<double> values = results.values(who, measure);
  const double mean = axis.place(typical(values));
  std::string shapes = line(mean, 0, mean, 100, "#1c2430");
  for (size_t round = 0; round < values.size(); ++round) {
    shapes += dot(axis.place(values[round]), 25 + 50 * (round + 0.5) / values.size(),
                  colour_of(who), tip(round, values[round], results.measures[measure].unit));
  }
  return svg(28, shapes);
}

std::string plot_interval(const Difference& difference, const Axis& axis) {
  std::string shapes = line(50, 0, 50, 100, "#9aa4b1");
  if (const auto& interval = difference.interval) {
    shapes +=
        line(axis.place(interval->low), 50, axis.place(interval->high), 50, "currentColor", 2);
  }
  return svg(28, shapes + dot(axis.place(difference.change), 50, "currentColor",
                              format_change(difference.change)));
}

// Even about zero. An interval that passes 100% runs off the edge.
Axis axis_of_changes(const Results& results, size_t measure) {
  double reach = kLeastChange;
  for (size_t rival = 1; rival < results.contenders.size(); ++rival) {
    const auto difference = results.difference(rival, measure);
    if (!difference) continue;
    const auto [low, high] = difference->interval.value_or(Difference::Interval{});
    reach = std::max({reach, std::abs(difference->change), std::min(std::max(-low, high), 1.0)});
  }
  return {-reach, reach};
}

std::string section(const Results& results, size_t index) {
  const Measure& measure = results.measures[index];
  const Axis runs = axis_of(results, index);
  const Axis changes = axis_of_changes(results, index);
  std::string html = fmt::format(
      R"(<h2>{} <small>{} is better</small></h2>
<table><col style="width:10%"><col style="width:9%"><col style="width:24%"><col style="width:12%">
<col style="width:23%"><tr><th>contender<th class="number">mean<th>{}
<th colspan="2">hugeslab's change, with its {}% interval
<th>hugeslab is
)",
      escaped(measure.title), measure.better == Better::kMore ? "more" : "less",
      svg(16, label(0, 50, "start", format_figure(runs.low, measure.unit)) +
                  label(100, 50, "end", format_figure(runs.high, measure.unit))),
      100 * kConfidence);
  for (size_t who = 0; who < results.contenders.size(); ++who) {
    const auto figure = results.figure(who, index);
    if (!figure) continue;
    html += fmt::format(R"(<tr><td>{}<td class="number">{}<td>{})",
                        escaped(results.contenders[who].name), format_figure(*figure, measure.unit),
                        plot_runs(results, who, index, runs));
    const auto difference = results.difference(who, index);
    html +=
        !difference
            ? "<td><td><td>\n"
            : fmt::format("<td class=\"{0}\">{1}<td><b>{2}</b> &nbsp;{3}<td class=\"{0}\">{4}\n",
                          word(difference->verdict), plot_interval(*difference, changes),
                          format_change(difference->change), format_interval(*difference),
                          format_verdict(*difference));
  }
  return html + "</table>\n";
}

// Shows whether the machine drifted or was disturbed.
std::string timeline(const Results& results) {
  const Axis time = axis_of(results, kTime);
  const size_t turns = results.contenders.size();
  const auto x_of = [&](size_t round, double turn) {
    return 8 + 92 * (round + (turn + 0.5) / turns) / results.rounds();
  };
  std::string shapes;
  for (const double value : {time.low, (time.low + time.high) / 2, time.high}) {
    const double y = 100 - time.place(value);
    shapes +=
        line(8, y, 100, y, "#e3e7ec") + label(7, y, "end", format_figure(value, Measure::kSeconds));
  }
  for (size_t round = 0; round < results.rounds(); round += 1 + results.rounds() / 25) {
    shapes += line(x_of(round, -0.5), 0, x_of(round, -0.5), 100, "#e3e7ec") +
              label(x_of(round, (turns - 1) / 2.0), 105, "middle", std::to_string(round + 1));
  }
  std::string legend;
  for (size_t who = 0; who < turns; ++who) {
    const Standing& contender = results.contenders[who];
    const std::vector<double> values = results.values(who, kTime);
    for (size_t round = 0; round < values.size(); ++round) {
      shapes +=
          dot(x_of(round, contender.runs[round].turn), 100 - time.place(values[round]),
              colour_of(who), contender.name + ", " + tip(round, values[round], Measure::kSeconds));
    }
    legend += fmt::format(R"(<span style="color:{}">&#9679;</span> {} &nbsp; )", colour_of(who),
                          escaped(contender.name));
  }
  return fmt::format(
      "<h2>time, round by round <small>in the order of the runs</small></h2>\n"
      "<p>{}</p>{}\n",
      legend, svg(200, shapes));
}

std::string describe_host() {
  utsname host = {};
  uname(&host);
  std::string model = host.machine;
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("model name")) model = line.substr(line.find(':') + 1);
  }
  return fmt::format("{}, {}, Linux {}", model,
                     count_of(std::thread::hardware_concurrency(), "CPU"), host.release);
}

std::string facts(const Results& results) {
  std::string html;
  const auto add = [&](const std::string& term, const std::string& text, const char* tag = "span") {
    html += fmt::format("<dt>{0}<dd><{2}>{1}</{2}>\n", escaped(term), escaped(text), tag);
  };
  std::string command;
  for (const std::string& word : results.command) command += os::shell_word(word) + ' ';
  add("program", command, "code");
  if (!results.load.empty()) add("load", results.load, "code");
  add("host", describe_host());
  add("date", fmt::format("{:%F %R} UTC", fmt::gmtime(std::time(nullptr))));
  for (const Standing& contender : results.contenders)
    add(contender.name, format_server(contender));
  return "<dl>" + html + "</dl>\n";
}

}  // namespace

std::string to_html(const Results& results) {
  std::string html = fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=1200">
<title>{0} on hugeslab</title><style>{1}</style></head><body>
<h1>{0} on hugeslab</h1>
<p class="summary">{2}</p>
)",
      escaped(results.command[0].substr(results.command[0].rfind('/') + 1)), kStyle,
      escaped(summarize(results)));
  const auto note = [](const std::string& text) {
    return "<p class=\"note\">" + escaped(text) + "</p>\n";
  };
  if (!results.stopped.empty()) html += note("Stopped early: " + results.stopped);
  for (const std::string& text : results.notes) html += note("Note: " + text);
  html += facts(results);
  for (size_t index = 0; index < results.measures.size(); ++index) {
    if (results.figure(0, index)) html += section(results, index);
  }
  if (results.rounds() != 0) html += timeline(results);
  return html + fmt::format(R"(<footer>In each round every contender ran once, in random order.
A dot is a run, and a stroke the geometric mean. An interval is Student's, on the ratios within each
round. hugeslab is ahead or behind only where the whole interval lies beyond {}%.
Made by <code>hugeslab compare</code> {}.</footer></body></html>
)",
                            100 * kLeastChange, HUGESLAB_VERSION);
}

}  // namespace hugeslab::cli
