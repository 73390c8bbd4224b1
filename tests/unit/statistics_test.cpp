// The verdicts of `hugeslab compare`, on figures whose truth is known.
#include "cli/compare/statistics.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

namespace hugeslab::cli {
namespace {

using Figures = std::vector<double>;

// A machine whose speed drifts from round to round, and which may stall a run.
struct Machine {
  double noise;
  double stalls = 0;
  std::mt19937 random{1};

  Difference compare(double change, unsigned rounds) {
    Figures ours;
    Figures theirs;
    double speed = 1;
    for (unsigned round = 0; round < rounds; ++round) {
      speed *= std::lognormal_distribution(0.0, 0.2)(random);
      ours.push_back(run(speed * (1 + change)));
      theirs.push_back(run(speed));
    }
    return judge(ours, theirs, Better::kLess);
  }

  double run(double time) {
    return time * std::lognormal_distribution(0.0, noise)(random) *
           (std::bernoulli_distribution(stalls)(random) ? 3 : 1);
  }

  double share_of(Verdict verdict, double change, unsigned rounds) {
    constexpr int kTrials = 1000;
    double count = 0;
    for (int i = 0; i < kTrials; ++i) count += compare(change, rounds).verdict == verdict;
    return count / kTrials;
  }
};

TEST(Statistics, EqualsAreInconclusiveOnAnyMachine) {
  for (Machine machine : {Machine{0.002}, Machine{0.05}, Machine{0.5}, Machine{0.05, 0.1}}) {
    for (const unsigned rounds : {2, 3, 10, 50}) {
      EXPECT_GT(machine.share_of(Verdict::kInconclusive, 0, rounds), 0.98)
          << machine.noise << " noise, " << rounds << " rounds";
    }
  }
}

TEST(Statistics, WinsAndLossesShowThroughDrift) {
  Machine machine{0.02};
  EXPECT_GT(machine.share_of(Verdict::kAhead, -0.1, 10), 0.99);
  EXPECT_GT(machine.share_of(Verdict::kBehind, 0.1, 10), 0.99);
}

TEST(Statistics, IntervalIsStudents) {
  // The logarithms have a mean of 0.3 and a deviation of 0.1. A table gives t(0.995, 2) = 9.925.
  const Figures ours = {std::exp(0.2), std::exp(0.3), std::exp(0.4)};
  const Difference difference = judge(ours, Figures{1, 1, 1}, Better::kLess);
  const auto [low, high] = difference.interval.value_or(Difference::Interval{});
  EXPECT_NEAR(difference.change, std::expm1(0.3), 1e-9);
  EXPECT_NEAR(low, std::expm1(0.3 - 0.9925 / std::sqrt(3)), 1e-3);
  EXPECT_NEAR(high, std::expm1(0.3 + 0.9925 / std::sqrt(3)), 1e-3);
}

TEST(Statistics, TheRoundsThatItAsksForDecide) {
  // Each pair differs by 5% less 10%, or by 5% and 10%: what two runs with 7% of noise give.
  Figures ours;
  for (int i = 0; i < 10; ++i) ours.push_back(std::exp(i % 2 == 0 ? -0.05 : 0.15));
  const unsigned rounds = judge(ours, Figures(10, 1), Better::kLess).rounds_needed.value_or(0);
  ASSERT_GT(rounds, 10U);
  Machine machine{0.1 / std::sqrt(2)};
  EXPECT_GT(machine.share_of(Verdict::kBehind, std::expm1(0.05), rounds), 0.8);
  EXPECT_LT(machine.share_of(Verdict::kBehind, std::expm1(0.05), rounds / 2), 0.6);
}

TEST(Statistics, ASteadyTrifleIsNoVerdict) {
  const Difference difference = judge(Figures(5, 1003), Figures(5, 1000), Better::kLess);
  EXPECT_EQ(difference.verdict, Verdict::kInconclusive);
  EXPECT_FALSE(difference.rounds_needed);
}

TEST(Statistics, OneRoundIsNoVerdict) {
  EXPECT_EQ(judge(Figures{1}, Figures{100}, Better::kLess).verdict, Verdict::kInconclusive);
}

TEST(Statistics, FiguresMayBeZeroOrNegative) {
  const Figures zeros(4, 0);
  EXPECT_EQ(judge(zeros, zeros, Better::kLess).change, 0);
  EXPECT_EQ(judge(zeros, Figures{9, 10, 11, 10}, Better::kLess).verdict, Verdict::kAhead);
  EXPECT_EQ(judge(Figures{9, 10, 11, 10}, zeros, Better::kLess).verdict, Verdict::kBehind);
  EXPECT_EQ(judge(Figures(4, -5), Figures(4, -10), Better::kMore).verdict, Verdict::kAhead);
}

}  // namespace
}  // namespace hugeslab::cli
