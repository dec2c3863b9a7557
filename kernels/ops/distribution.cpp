#include "ops/distribution.hpp"

#include <algorithm>
#include <memory>

namespace draftgraph::kernels {
namespace {

Normalisation declare_rows(Launch& launch, const TargetDistribution& distribution) {
  return {LogitRows::declare(launch, distribution.logits, AccessMode::Read),
          launch.writes<RowDistribution>(distribution.rows)};
}

void normalise(Recorder& recorder, const Workspace& workspace,
               const TargetDistribution& distribution) {
  const ScratchScope scope(recorder.rank());
  Launch launch{.name = "normalise", .variant = "normalise"};
  const Normalisation rows = declare_rows(launch, distribution);
  [[maybe_unused]] const auto plan =
      ReductionPlan::declare(launch, recorder, workspace, rows.rows(), rows.logits.columns);
  if constexpr (kHasCuda) launch.gpu = normalise_on_gpu(recorder.rank(), rows, plan);
  reduce_rows_on_cpu(launch, workspace, rows);
  recorder.launch(launch);
}

// Steps are a fixed list, so the twin makes every pass, and finished rows sit the rest out.
void truncate_on_cpu(Launch& launch, const Workspace& workspace, const Normalisation& rows) {
  using Histogram = FloorSearch::Histogram;
  const auto searches = std::make_shared<std::vector<FloorSearch>>();
  launch.cpu.emplace_back(Compute{[=] {
    searches->clear();
    for (int row = 0; row < rows.rows(); ++row) {
      searches->emplace_back(rows.distributions[row], rows.sampling(row));
    }
  }});
  const auto count = [=](std::span<Histogram> mine) {
    for (int row = 0; row < rows.rows(); ++row) {
      const FloorSearch& search = (*searches)[row];
      std::array<double, FloorSearch::kBuckets> sums{};  // a float would drop a long tail's mass
      for (int i = 0; i < rows.logits.columns && !search.done(); ++i) {
        search.classify(rows.logits.values.row(row)[i],
                        [&](int bucket, float weight) { sums[bucket] += weight; });
      }
      std::ranges::copy(sums, mine[row].begin());
    }
  };
  const auto narrow = [=](const Gathered<Histogram>& ranks) {
    for (int row = 0; row < rows.rows(); ++row) {
      FloorSearch& search = (*searches)[row];
      if (search.done()) continue;
      Histogram whole{};
      for (const auto& shard : ranks) {
        for (int i = 0; i < FloorSearch::kBuckets; ++i) whole[i] += shard[row][i];
      }
      search.narrow(whole);
      rows.distributions[row] = search.result();
    }
  };
  for (int pass = 0; pass < FloorSearch::kMaxPasses; ++pass) {
    workspace.exchange().all_gather_on_cpu<Histogram>(launch, rows.rows(), count, narrow);
  }
}

void truncate(Recorder& recorder, const Workspace& workspace,
              const TargetDistribution& distribution) {
  Launch launch{.name = "truncate", .variant = "truncate"};
  const Normalisation rows = declare_rows(launch, distribution);
  [[maybe_unused]] const Mailbox mailbox = workspace.exchange().open(launch, rows.rows());
  if constexpr (kHasCuda) launch.gpu = truncate_on_gpu(recorder.rank(), rows, mailbox);
  truncate_on_cpu(launch, workspace, rows);
  recorder.launch(launch);
}

}  // namespace

TargetDistribution find_distribution(Recorder& recorder, const Workspace& workspace,
                                     const ShardedLogits& logits) {
  TargetDistribution distribution{logits,
                                  recorder.scratch(logits.values.rows * sizeof(RowDistribution))};
  normalise(recorder, workspace, distribution);
  truncate(recorder, workspace, distribution);
  return distribution;
}

}  // namespace draftgraph::kernels
