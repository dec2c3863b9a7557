// The kernel leaves most of a row out of its search for the floor, and the twin leaves out nothing.
// So the rules for what may be left out are checked here, for any number of shards.
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "draftgraph/internal/fail.hpp"
#include "sampling/distribution.hpp"

namespace draftgraph::test {
namespace {

using kernels::FloorSearch;

struct RowCase {
  std::vector<float> logits;
  SeededSampling sampling;
  float min_p = 0;
  bool is_joint = false;
};

FloorSearch start_search(const RowCase& row) {
  const Sequence sequence{.slot = 0, .sampling = row.sampling};
  kernels::Summary whole{.max = std::ranges::max(row.logits)};
  double sum = 0;
  for (const float logit : row.logits)
    sum += kernels::softmax_weight(logit, whole.max, kernels::inverse_temperature(row.sampling));
  whole.sum = static_cast<float>(sum);
  kernels::RowDistribution distribution;
  const kernels::Normalisation rows{.logits = {.sequences = &sequence, .batch = 1, .rows_each = 1},
                                    .distributions = &distribution,
                                    .min_p = {&row.min_p, 1},
                                    .is_joint = row.is_joint};
  rows.finish(0, whole);
  return {rows, 0};
}

// Each shard knows only its own k-th best.
std::vector<float> above_the_bounds(const RowCase& row, int shards) {
  const FloorSearch search = start_search(row);
  const auto vocabulary = static_cast<int>(row.logits.size());
  const int top_k = row.sampling.top_k;
  std::vector<float> kept;
  for (int shard = 0; shard < shards; ++shard) {
    const std::vector<float> own(row.logits.begin() + vocabulary * shard / shards,
                                 row.logits.begin() + vocabulary * (shard + 1) / shards);
    std::vector<float> ranked = own;
    std::ranges::sort(ranked, std::greater());
    const bool has_kth = top_k > 0 && top_k <= std::ssize(ranked);
    const float bound = search.lower_bound(has_kth ? ranked[top_k - 1] : -INFINITY, vocabulary);
    std::ranges::copy_if(own, std::back_inserter(kept),
                         [&](float logit) { return logit >= bound; });
  }
  return kept;
}

kernels::RowDistribution search_among(const RowCase& row, std::vector<float> logits, bool drops) {
  FloorSearch search = start_search(row);
  while (!search.done()) {
    if (drops) std::erase_if(logits, [&](float logit) { return !search.may_matter(logit); });
    std::array<double, FloorSearch::kBuckets> sums{};
    for (const float logit : logits)
      search.classify(logit, [&](int bucket, float weight) { sums[bucket] += weight; });
    FloorSearch::Histogram histogram{};
    std::ranges::copy(sums, histogram.begin());
    search.narrow(histogram);
  }
  return search.result();
}

// Flat or peaked, on either side of zero, and sometimes with ties or with most tokens masked.
RowCase random_row(int seed) {
  std::mt19937 random(seed);
  const auto one_of = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  RowCase row{std::vector<float>(one_of({7, 100, 3001})),
              {one_of({0.05F, 0.6F, 1.0F, 2.0F}), one_of({0, 0, 1, 20, 50, 5000}),
               one_of({0.01F, 0.5F, 0.95F, 0.999F, 1.0F})},
              one_of({0.0F, 0.0F, 0.001F, 0.3F}),
              one_of({false, true})};
  std::normal_distribution<float> normal(one_of({-100.0F, 0.0F, 20.0F}),
                                         one_of({0.01F, 1.0F, 6.0F}));
  const bool has_ties = one_of({false, false, true});
  const bool is_masked = one_of({false, false, true});
  for (float& logit : row.logits) {
    logit = has_ties ? std::round(normal(random)) : normal(random);
    if (is_masked && &logit != row.logits.data() && random() % 10 != 0) logit = -INFINITY;
  }
  return row;
}

TEST(FloorSearch, WhatItLeavesOutChangesNeitherTheFloorNorTheMass) {
  for (int seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    const RowCase row = random_row(seed);
    const kernels::RowDistribution whole = search_among(row, row.logits, false);
    for (const int shards : {1, 2, 7}) {
      for (const bool drops : {false, true}) {
        const kernels::RowDistribution found =
            search_among(row, above_the_bounds(row, shards), drops);
        ASSERT_EQ(found.floor, whole.floor) << shards << " shards";
        ASSERT_EQ(found.summary.sum, whole.summary.sum) << shards << " shards";
      }
    }
  }
}

TEST(FloorSearch, LittleOfAPeakedRowIsSearched) {
  RowCase row{std::vector<float>(1000), {1, 20, 0.95F}};
  std::iota(row.logits.begin(), row.logits.end(), 0.0F);
  EXPECT_EQ(above_the_bounds(row, 1).size(), 20);
  EXPECT_EQ(above_the_bounds(row, 2).size(), 40);
  // The mass is 1.58, and 0.05 x 1.58 / 2,000 is e^-10.1.
  row.sampling.top_k = 0;
  EXPECT_EQ(above_the_bounds(row, 2).size(), 11);
}

// Without the light tokens, the first alone would be half of the mass.
TEST(FloorSearch, AllThatMinPKeepsCountsTowardsTopP) {
  RowCase row{std::vector<float>(10, std::log(0.02F)), {1, 0, 0.5F}, 0.001F};
  row.logits[0] = 0;
  row.logits[1] = std::log(0.95F);
  EXPECT_EQ(search_among(row, above_the_bounds(row, 1), true).floor, row.logits[1]);
}

}  // namespace
}  // namespace draftgraph::test
