#include "sampling/distribution.hpp"

#include <algorithm>
#include <memory>

namespace draftgraph::kernels {
namespace {

Normalisation declare_rows(Launch& launch, const TargetDistribution& distribution) {
  return {.logits = LogitRows::declare(launch, distribution.logits, AccessMode::Read),
          .distributions = launch.writes<RowDistribution>(distribution.rows),
          .is_joint = distribution.is_joint};
}

using Histogram = FloorSearch::Histogram;

void count_on_cpu(const SearchCount& count) {
  const LogitRows& logits = count.logits;
  for (int row = 0; row < logits.rows(); ++row) {
    const FloorSearch& search = count.searches[row];
    std::array<double, FloorSearch::kBuckets> sums{};  // a float would drop a long tail's mass
    for (int i = 0; i < logits.columns && !search.done(); ++i) {
      search.classify(logits.values.row(row)[i],
                      [&](int bucket, float weight) { sums[bucket] += weight; });
    }
    std::ranges::copy(sums, count.histograms[row].begin());
  }
}

// Steps are a fixed list, so the twin makes every pass, and finished rows sit the rest out.
void truncate_on_cpu(Launch& launch, const Workspace& workspace, const Normalisation& rows) {
  const auto searches = std::make_shared<std::vector<FloorSearch>>();
  launch.cpu.emplace_back(Compute{[=] {
    searches->clear();
    for (int row = 0; row < rows.rows(); ++row) {
      searches->emplace_back(rows, row);
    }
  }});
  const auto count = [=](std::span<Histogram> mine) {
    count_on_cpu({rows.logits, searches->data(), mine.data()});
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
              const TargetDistribution& distribution, const Buffer& parts) {
  Launch launch{.name = "truncate", .variant = "truncate"};
  const Normalisation rows = declare_rows(launch, distribution);
  [[maybe_unused]] const Mailbox mailbox =
      workspace.exchange().open(launch, rows.rows(), sizeof(Histogram) * rows.rows());
  [[maybe_unused]] const Strided<const Summary> bests{
      launch.reads<Summary>(parts), count_reduction_blocks(recorder.rank(), rows.logits.columns)};
  if constexpr (kHasCuda) launch.gpu = truncate_on_gpu(recorder.rank(), rows, bests, mailbox);
  truncate_on_cpu(launch, workspace, rows);
  recorder.launch(launch);
}

// A graph cannot stop early, so it makes every pass, whatever the rows' settings.
void truncate_over_nccl(Recorder& recorder, const Communicator& nccl,
                        const TargetDistribution& distribution) {
  const ScratchScope scope(recorder.rank());
  const int rows = distribution.logits.values.rows;
  const Buffer searches = recorder.scratch(sizeof(FloorSearch) * rows);
  const Buffer mine = recorder.scratch(sizeof(Histogram) * rows);
  for (int pass = 0; pass <= FloorSearch::kMaxPasses; ++pass) {
    const ScratchScope pass_scope(recorder.rank());
    Launch narrow{.name = "truncate.narrow"};
    SearchStep step{declare_rows(narrow, distribution), narrow.writes<FloorSearch>(searches)};
    if (pass > 0) {
      Launch launch{.name = "truncate.count", .variant = "truncate.count"};
      const SearchCount count{LogitRows::declare(launch, distribution.logits, AccessMode::Read),
                              launch.reads<FloorSearch>(searches), launch.writes<Histogram>(mine)};
      if constexpr (kHasCuda) launch.gpu = count_on_gpu(recorder.rank(), count);
      launch.cpu = {Compute{[count] { count_on_cpu(count); }}};
      recorder.launch(launch);
      step.histograms = gather_shards<Histogram>(recorder, nccl, mine, narrow);
    }
    launch_for_each(recorder, narrow, step, rows);
  }
}

}  // namespace

TargetDistribution find_distribution(Recorder& recorder, const Workspace& workspace,
                                     const ShardedLogits& logits, const RowHistories& histories,
                                     const Truncation& truncation) {
  TargetDistribution distribution{
      logits, recorder.scratch(logits.values.rows * sizeof(RowDistribution)), truncation.is_joint};
  const ScratchScope scope(recorder.rank());
  const Buffer parts = scratch_parts(recorder, logits.values.rows, logits.values.columns);
  const auto declare = [&](Launch& launch) {
    Normalisation rows = declare_rows(launch, distribution);
    rows.min_p = reads<float>(launch, truncation.min_p);
    if (histories.histories.counts.empty()) return rows;
    launch.writes(logits.values.buffer);
    rows.histories = histories.histories.declare(launch, AccessMode::Read);
    rows.row_tokens = launch.reads<std::int32_t>(histories.tokens);
    rows.ragged_rows = launch.reads<Row>(histories.rows);
    return rows;
  };
  launch_reduction(recorder, workspace, "normalise", declare, parts);
  if (const Communicator* nccl = workspace.nccl_for_summaries()) {
    truncate_over_nccl(recorder, *nccl, distribution);
  } else {
    truncate(recorder, workspace, distribution, parts);
  }
  return distribution;
}

}  // namespace draftgraph::kernels
