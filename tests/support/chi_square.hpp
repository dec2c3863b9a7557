#pragma once

#include <cmath>
#include <numeric>
#include <vector>

namespace draftgraph::test {

// A true hypothesis scores above this about three times in 100,000.
inline constexpr double kChiSquareLimit = 4;

// A chi-square statistic as standard deviations above its mean (Wilson and Hilferty).
inline double standardise(double statistic, int degrees) {
  const double variance = 2.0 / (9 * degrees);
  return (std::cbrt(statistic / degrees) - (1 - variance)) / std::sqrt(variance);
}

// How badly counts fit probabilities. Rare cells are pooled, and an impossible one is infinitely
// bad.
inline double misfit(const std::vector<int>& counts, const std::vector<double>& probabilities) {
  const double total = std::reduce(counts.begin(), counts.end());
  double statistic = 0;
  int cells = 0;
  double seen = 0;
  double expected = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (probabilities[i] == 0 && counts[i] > 0) return INFINITY;
    seen += counts[i];
    expected += total * probabilities[i];
    if (expected < 5) continue;
    statistic += (seen - expected) * (seen - expected) / expected;
    ++cells;
    seen = expected = 0;
  }
  return standardise(statistic, cells - 1);
}

// How badly two samples of one size fit a common distribution.
inline double misfit(const std::vector<int>& first, const std::vector<int>& second) {
  double statistic = 0;
  int cells = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (first[i] + second[i] < 10) continue;
    statistic += std::pow(first[i] - second[i], 2) / (first[i] + second[i]);
    ++cells;
  }
  return standardise(statistic, cells - 1);
}

}  // namespace draftgraph::test
