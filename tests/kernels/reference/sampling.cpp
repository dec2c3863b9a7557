#include "kernels/reference/sampling.hpp"

#include <numeric>

namespace draftgraph::test::reference {
namespace {

// The generator is the kernels' own, which a test holds to its published vectors.
kernels::RandomBits bits_of_quad(const Draws& draws, int quad) {
  const Sequence& sequence = draws.sequence;
  return kernels::philox({static_cast<std::uint32_t>(quad),
                          static_cast<std::uint32_t>(sequence.position + draws.offset),
                          sequence.round, static_cast<std::uint32_t>(draws.purpose)},
                         sequence.sampling.seed);
}

double to_uniform(std::uint32_t bits) { return std::min((bits + 0.5) * 0x1p-32, 1 - 0x1p-24); }

// A weight over an exponential variate, which is e to the Gumbel-max trick's score.
Bounded race_score(Bounded weight, double uniform) {
  // Kernels add logarithms of up to about 32, after a few roundings of each.
  constexpr double kScoreError = 4 * 32 * kUlp;
  const double wait = -std::log1p(-uniform);
  return weight * Bounded(1 / wait, (kScoreError + kUlp * uniform / (1 - uniform) / wait) / wait);
}

}  // namespace

std::vector<double> WholeRows::row(int row) const {
  std::vector<double> values;
  for (const HostMatrix& shard : shards_) {
    values.resize(values.size() + shard.columns);
    shard.read(row, 0, std::span(values).last(shard.columns));
  }
  return values;
}

std::vector<int> best_tokens(const std::vector<double>& logits, int count) {
  std::vector<int> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::partial_sort(tokens, tokens.begin() + count, [&](int a, int b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  });
  tokens.resize(count);
  return tokens;
}

Softmax softmax(const std::vector<double>& logits, const SeededSampling& sampling) {
  const auto best = std::ranges::max_element(logits);
  const Bounded coldness = is_argmax(sampling) ? 1 : reciprocal(sampling.temperature);
  Row weights(logits.size());
  Sum sum;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] != kLeftOut) sum.add(weights[i] = exp((Bounded(logits[i]) - *best) * coldness));
  }
  if (is_argmax(sampling)) {
    std::ranges::fill(weights, 0);
    weights[best - logits.begin()] = 1;
  } else {
    const Bounded share = reciprocal(sum.total());
    for (Bounded& weight : weights) weight = weight.value > 0 ? weight * share : weight;
  }
  return {std::move(weights), sum.total()};
}

Bounded Draws::uniform() const { return computed(to_uniform(bits_of_quad(*this, 0)[0]), 0); }

int Draws::token(const Row& weights, double found) const {
  int winner = 0;
  Bounded best;
  Bounded score_of_found;
  int quad = -1;
  kernels::RandomBits bits{};
  for (int token = 0; token < std::ssize(weights); ++token) {
    if (weights[token].value <= 0) continue;
    if (token / 4 != quad) bits = bits_of_quad(*this, quad = token / 4);
    const double u = to_uniform(bits[token % 4]);
    // The variate is at least u, so most tokens have lost without a logarithm.
    if (weights[token].value < best.value * u && token != found) continue;
    const Bounded score = race_score(weights[token], u);
    if (token == found) score_of_found = score;
    if (score.value <= best.value) continue;
    best = score;
    winner = token;
  }
  const Bounded lead = best - score_of_found;
  return lead.value < lead.error ? static_cast<int>(found) : winner;
}

}  // namespace draftgraph::test::reference
