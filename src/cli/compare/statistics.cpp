#include "cli/compare/statistics.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/statistics/univariate_statistics.hpp>
#include <cmath>
#include <vector>

namespace hugeslab::cli {
namespace {

using boost::math::students_t;
using boost::math::statistics::mean;

constexpr double kTail = (1 - kConfidence) / 2;
constexpr double kPower = 0.8;
constexpr unsigned kMostRounds = 1'000'000;

bool all_positive(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return value > 0; });
}

double half_width(double deviation, unsigned rounds, double tail) {
  return quantile(complement(students_t(rounds - 1), tail)) * deviation / std::sqrt(rounds);
}

// The fewest with which the interval would clear `gap`, four times in five. Always more than done.
unsigned rounds_to_clear(double gap, double deviation, unsigned done) {
  const auto reach = [&](unsigned rounds) {
    return half_width(deviation, rounds, kTail) + half_width(deviation, rounds, 1 - kPower);
  };
  // With very many rounds t is at its least, so no fewer than this can do.
  const double least = kMostRounds * std::pow(reach(kMostRounds) / gap, 2);
  auto rounds = static_cast<unsigned>(std::clamp<double>(least, done + 1, kMostRounds));
  while (rounds < kMostRounds && reach(rounds) > gap) ++rounds;
  return rounds;
}

}  // namespace

const char* word(Verdict verdict) {
  constexpr const char* kWords[] = {"ahead", "behind", "inconclusive"};
  return kWords[static_cast<int>(verdict)];
}

double typical(std::span<const double> values) {
  std::vector<double> terms(values.begin(), values.end());
  if (!all_positive(values)) return mean(terms);
  // Relative to the first, so that equal values come back exactly.
  for (double& term : terms) term = std::log(term / values[0]);
  return values[0] * std::exp(mean(terms));
}

// Student's t on each round's pair, which takes out the drift that both have met.
Difference judge(std::span<const double> ours, std::span<const double> theirs, Better better) {
  const bool by_ratio = all_positive(ours) && all_positive(theirs);
  double unit = 1;
  for (const double size : {typical(ours), typical(theirs)}) {
    if (size != 0) unit = std::abs(size);
  }
  const unsigned rounds = ours.size();
  std::vector<double> pairs(rounds);
  for (unsigned i = 0; i < rounds; ++i) {
    pairs[i] = by_ratio ? std::log(ours[i] / theirs[i]) : (ours[i] - theirs[i]) / unit;
  }
  const auto as_change = [&](double value) { return by_ratio ? std::expm1(value) : value; };

  const double centre = mean(pairs);
  Difference difference;
  difference.change = as_change(centre);
  if (rounds == 1) {
    difference.rounds_needed = 2;
    return difference;
  }
  const double deviation = std::sqrt(boost::math::statistics::sample_variance(pairs));
  const double reach = half_width(deviation, rounds, kTail);
  const auto [low, high] = difference.interval.emplace(
      Difference::Interval{as_change(centre - reach), as_change(centre + reach)});
  if (low > kLeastChange || high < -kLeastChange) {
    difference.verdict =
        (low > 0) == (better == Better::kMore) ? Verdict::kAhead : Verdict::kBehind;
  } else if (low < -kLeastChange || high > kLeastChange) {
    const double gap = std::max(std::abs(centre) - kLeastChange, kLeastChange);
    difference.rounds_needed = rounds_to_clear(gap, deviation, rounds);
  }
  return difference;
}

}  // namespace hugeslab::cli
