// What the rounds say of a difference. docs/compare.md has the method.
#pragma once

#include <optional>
#include <span>

namespace hugeslab::cli {

inline constexpr double kConfidence = 0.99;
// The size of the environment alone can move a program's speed by this much, in every round.
inline constexpr double kLeastChange = 0.01;

enum class Better { kLess, kMore };
enum class Verdict { kAhead, kBehind, kInconclusive };

const char* word(Verdict verdict);

// Changes are fractions: -0.2 means that our figure is 20% lower than theirs.
struct Difference {
  struct Interval {
    double low;
    double high;
  };

  double change = 0;
  std::optional<Interval> interval;  // a single round gives none
  Verdict verdict = Verdict::kInconclusive;
  // If inconclusive, unless the whole interval is within kLeastChange.
  std::optional<unsigned> rounds_needed;
};

// The geometric mean, or the plain one unless all are positive. There must be a value.
double typical(std::span<const double> values);

// Both have a value for each round, and there is at least one.
Difference judge(std::span<const double> ours, std::span<const double> theirs, Better better);

}  // namespace hugeslab::cli
