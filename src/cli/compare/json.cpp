#include "cli/common/json.hpp"

#include <cmath>

#include "cli/compare/results.hpp"

namespace hugeslab::cli {
namespace {

// Sets a measure's key, or for a metric its name within "metrics".
void put(Json& object, const Measure& measure, const Json& value) {
  (measure.key.empty() ? object["metrics"][measure.title] : object[measure.key]) = value;
}

Json encode(const std::optional<double>& figure, const Measure& measure) {
  const bool is_whole = measure.unit == Measure::kCount || measure.unit == Measure::kBytes;
  return figure && is_whole ? Json(std::llround(*figure)) : or_null(figure);
}

Json encode(const std::optional<Difference>& difference) {
  if (!difference) return {};
  const auto& interval = difference->interval;
  return {{"change", difference->change},
          {"low", interval ? Json(interval->low) : Json()},
          {"high", interval ? Json(interval->high) : Json()},
          {"verdict", word(difference->verdict)},
          {"rounds_needed", or_null(difference->rounds_needed)}};
}

Json encode_contender(const Results& results, size_t who) {
  const Standing& contender = results.contenders[who];
  Json json = {{"name", contender.name},
               {"library", or_null(contender.library)},
               {"malloc", or_null(contender.malloc_owner)}};
  Json differences;
  for (size_t index = 0; index < results.measures.size(); ++index) {
    const Measure& measure = results.measures[index];
    put(json, measure, encode(results.figure(who, index), measure));
    put(differences, measure, encode(results.difference(who, index)));
  }
  if (who != 0) {
    json["verdict"] = word(results.difference(who, kTime).value_or(Difference()).verdict);
    json["differences"] = differences;
  }
  Json& runs = json["runs"] = Json::array();
  for (const Run& run : contender.runs) {
    Json& figures = runs.emplace_back(Json{{"turn", run.turn}});
    for (size_t index = 0; index < results.measures.size(); ++index) {
      put(figures, results.measures[index], encode(run.figures[index], results.measures[index]));
    }
  }
  return json;
}

}  // namespace

std::string to_json(const Results& results) {
  Json contenders = Json::array();
  for (size_t who = 0; who < results.contenders.size(); ++who) {
    contenders.push_back(encode_contender(results, who));
  }
  return dump({{"command", results.command},
               {"load", or_null(results.load)},
               {"rounds", results.rounds()},
               {"stopped", or_null(results.stopped)},
               {"confidence", kConfidence},
               {"notes", results.notes},
               {"contenders", contenders}},
              false);
}

}  // namespace hugeslab::cli
