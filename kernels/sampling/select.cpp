#include "sampling/select.hpp"

#include <algorithm>
#include <deque>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

void add_bias_on_cpu(const Selection& selection) {
  if (selection.markov.depth == 0) return;
  std::vector<float> bias(selection.logits.columns);
  for (int index = 0; index < selection.rows(); ++index) {
    Operands one_row = selection.markov;
    one_row.rows = 1;
    one_row.input.data =
        static_cast<const std::byte*>(one_row.input.data) +
        one_row.input.index(selection.previous_token(index)) * size_of(one_row.dtype);
    multiply_on_cpu(one_row, {bias.data(), 0});
    float* values = selection.values(index);
    for (std::size_t i = 0; i < bias.size(); ++i) values[i] += bias[i];
  }
}

void keep_top(std::vector<Candidate>& candidates) {
  candidates.resize(std::max<std::size_t>(candidates.size(), kTopTokens));
  std::ranges::partial_sort(candidates, candidates.begin() + kTopTokens, std::greater());
  candidates.resize(kTopTokens);
}

void select_top_on_cpu(Launch& launch, const Workspace& workspace, const Selection& selection) {
  using Top = std::array<Candidate, kTopTokens>;
  workspace.exchange().all_gather_on_cpu<Top>(
      launch, selection.rows(),
      [=](std::span<Top> mine) {
        for (int index = 0; index < selection.rows(); ++index) {
          std::vector<Candidate> top(selection.logits.columns);
          for (int i = 0; i < selection.logits.columns; ++i) {
            top[i] = candidate(selection.values(index)[i], selection.logits.first_token + i);
          }
          keep_top(top);
          std::ranges::copy(top, mine[index].begin());
        }
      },
      [=](const Gathered<Top>& ranks) {
        for (int index = 0; index < selection.rows(); ++index) {
          std::vector<Candidate> top;
          for (const auto& shard : ranks) std::ranges::copy(shard[index], std::back_inserter(top));
          keep_top(top);
          const Selection::Row row = selection.open(index);
          Summary whole;
          for (const Candidate one : top) whole.merge(row.score_top(one), row.inverse_temperature);
          selection.finish(index, whole);
          for (int i = 0; i < kTopTokens; ++i) selection.finish_top(index, i, top[i], whole);
        }
      });
}

// Whether a batch of any size may go to the kernel for large ones.
bool suits_many(const Rank& rank, const DraftLogits& logits, const SelectOutputs& outputs) {
  constexpr int kSharedBytes = 140 * 1024;  // for two of its largest slots
  const int depth = logits.markov_w2.columns;
  return outputs.top_ids.empty() && depth > 0 && depth <= kMaxManyRank && depth % 8 == 0 &&
         rank.device_info().shared_memory_per_block >= kSharedBytes;
}

// With no bias and no top 32, a position is only a row reduction.
bool is_plain(const DraftLogits& logits, const SelectOutputs& outputs) {
  return logits.markov_w2.empty() && outputs.top_ids.empty();
}

int most_in_launch(const Rank& rank, const DraftLogits& logits, const SelectOutputs& outputs) {
  if (is_plain(logits, outputs)) return std::max(logits.base.batch(), 1);
  return suits_many(rank, logits, outputs) ? kMaxManyBatch : kMaxSelectBatch;
}

ChainPlan plan_chain(Launch& launch, Recorder& recorder, const Workspace& workspace,
                     const Selection& selection, int positions, bool is_many) {
  const std::size_t batch = selection.rows();
  const int tiles = ceil_div(selection.logits.columns, kReductionTile);
  const int share = ceil_div(tiles, recorder.rank().sm_budget());
  const int segment_tiles = is_many ? share : std::min(kMaxSegmentTiles, share);
  const std::size_t bytes_each =
      selection.is_sparse() ? sizeof(Candidate) * kTopTokens : sizeof(Summary);
  ChainPlan plan{.positions = positions,
                 .segment_tiles = segment_tiles,
                 .segments = ceil_div(tiles, segment_tiles),
                 .mailbox = workspace.exchange().open(launch, selection.rows(),
                                                      positions * batch * bytes_each),
                 .sync = workspace.open_grid_sync(launch)};
  if (selection.is_sparse()) {
    plan.tile_bests = launch.writes<Candidate>(recorder.scratch(sizeof(Candidate) * batch * tiles));
  } else {
    plan.parts = launch.writes<Summary>(
        recorder.scratch(sizeof(Summary) * positions * batch * plan.segments));
    plan.winners =
        launch.writes<Candidate>(first_of<Candidate>(workspace.tallies(), positions * batch));
  }
  return plan;
}

Selection declare_selection(Launch& launch, const DraftLogits& logits, const Matrix& previous,
                            const SelectOutputs& outputs, int position) {
  const ShardedLogits& base = logits.base;
  const int batch = base.batch();
  if (position < 0 || position >= base.rows_each)
    fail(ErrorCode::Misuse, "select takes a position below ", base.rows_each, ", not ", position);
  const Matrix& w2 = logits.markov_w2;
  const DType dtype = w2.empty() ? DType::BF16 : w2.dtype;  // without a bias any variant does
  return {
      LogitRows::declare(launch, base, AccessMode::Write),
      position,
      {dtype, reads(launch, logits.markov_w1), reads_early(launch, w2), batch, w2.columns, w2.rows},
      reads<std::int32_t>(launch, previous.slice_rows(0, batch)),
      writes<std::int32_t>(launch, outputs.tokens.slice_rows(0, batch)),
      launch.writes<Summary>(outputs.summaries.slice(0, base.values.rows * sizeof(Summary))),
      writes<std::int32_t>(launch, outputs.top_ids.slice_rows(0, base.values.rows)),
      writes<float>(launch, outputs.top_probabilities.slice_rows(0, base.values.rows)),
      writes<float>(launch, outputs.copies.values),
      outputs.copies.is_by_slot,
      has_aligned_quads(outputs.copies.values),
      outputs.keeps_bias};
}

// Turns one position's results for this rank's shard into those for all of them.
void merge_over_nccl(Recorder& recorder, const Communicator& nccl, const DraftLogits& logits,
                     const Matrix& previous, const SelectOutputs& outputs, int position) {
  const int batch = logits.base.batch();
  Launch merge{.name = outputs.top_ids.empty() ? "select.merge" : "select.merge_top"};
  const Selection selection = declare_selection(merge, logits, previous, outputs, position);
  if (!selection.is_sparse()) {
    const Buffer mine = outputs.summaries.slice(0, logits.base.values.rows * sizeof(Summary));
    const SummaryMerge<Selection> action{selection,
                                         gather_shards<Summary>(recorder, nccl, mine, merge),
                                         position, logits.base.rows_each};
    return launch_for_each(recorder, merge, action, batch);
  }
  const Buffer mine = recorder.scratch(sizeof(Candidate) * batch * kTopTokens);
  Launch pack{.name = "select.pack_top", .accesses = merge.accesses};
  const TopPack packing{selection, pack.writes<Candidate>(mine)};
  launch_for_each(recorder, pack, packing, batch * kTopTokens);
  const TopMerge action{selection, gather_shards<Candidate>(recorder, nccl, mine, merge)};
  launch_for_each(recorder, merge, action, batch);
}

Launch make_select(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
                   const Matrix& previous, const SelectOutputs& outputs, int position,
                   int positions) {
  const int batch = logits.base.batch();
  if (const int most = most_in_launch(recorder.rank(), logits, outputs); batch < 1 || batch > most)
    fail(ErrorCode::Misuse, "a launch of select takes 1 to ", most, " sequences, not ", batch);
  const bool is_many = suits_many(recorder.rank(), logits, outputs) && batch > kBiasRows;
  Launch launch{.name = "select"};
  const Selection selection = declare_selection(launch, logits, previous, outputs, position);
  if (is_plain(logits, outputs)) {
    launch.variant = "plain select";
    [[maybe_unused]] const auto plan =
        ReductionPlan::declare(launch, recorder, workspace, batch, selection.logits.columns);
    if constexpr (kHasCuda) launch.gpu = reduce_rows_on_gpu(recorder.rank(), selection, plan);
    reduce_rows_on_cpu(launch, workspace, selection);
    return launch;
  }
  launch.variant = concat(is_many ? "select many " : "select ", name_of(selection.markov.dtype));
  [[maybe_unused]] const ChainPlan plan =
      plan_chain(launch, recorder, workspace, selection, positions, is_many);
  if constexpr (kHasCuda)
    launch.gpu = (is_many ? select_many_on_gpu : select_on_gpu)(recorder.rank(), selection, plan);
  for (int step = 0; step < positions; ++step) {
    const Selection now = selection.after(step);
    launch.cpu.emplace_back(Compute{[now] { add_bias_on_cpu(now); }});
    if (now.is_sparse()) {
      select_top_on_cpu(launch, workspace, now);
    } else {
      reduce_rows_on_cpu(launch, workspace, now);
    }
  }
  return launch;
}

// Calls launch(logits, previous, outputs) for each part of the batch that one launch takes.
template <typename LaunchPart>
void for_each_part(const Rank& rank, const DraftLogits& logits, const Matrix& previous,
                   const SelectOutputs& outputs, const LaunchPart& launch) {
  const int each = logits.base.rows_each;
  const int most = most_in_launch(rank, logits, outputs);
  for (int first = 0; first < logits.base.batch(); first += most) {
    const int count = std::min(most, logits.base.batch() - first);
    const auto rows = [&](const Matrix& all) { return all.slice_rows(first * each, count * each); };
    DraftLogits part = logits;
    part.base.values = rows(logits.base.values);
    part.base.sequences =
        logits.base.sequences.slice(sizeof(Sequence) * first, sizeof(Sequence) * count);
    if (previous.empty()) part.markov_w1 = logits.markov_w1.slice_rows(first, count);
    LogitCopies copies = outputs.copies;
    if (!copies.is_by_slot) copies.values = rows(copies.values);
    launch(
        part, previous.slice_rows(first, count),
        SelectOutputs{
            outputs.tokens.slice_rows(first, count),
            outputs.summaries.slice(sizeof(Summary) * first * each, sizeof(Summary) * count * each),
            rows(outputs.top_ids), rows(outputs.top_probabilities), copies, outputs.keeps_bias});
  }
}

}  // namespace

void select_chain(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
                  const Matrix& anchors, const SelectOutputs& outputs) {
  if (is_plain(logits, outputs)) {
    return launch_reduction(recorder, workspace, "select.unchained", [&](Launch& launch) {
      const Selection first = declare_selection(launch, logits, anchors, outputs, 0);
      return UnchainedSelection{first.logits, first};
    });
  }
  if (workspace.nccl_for_summaries() != nullptr) {
    for (int position = 0; position < logits.base.rows_each; ++position) {
      select(recorder, workspace, logits,
             position == 0 ? anchors : outputs.tokens.slice_columns(position - 1, 1), outputs,
             position);
    }
    return;
  }
  for_each_part(recorder.rank(), logits, anchors, outputs, [&](const auto&... part) {
    const ScratchScope scope(recorder.rank());
    recorder.launch(make_select(recorder, workspace, part..., 0, logits.base.rows_each));
  });
}

void select_winners(Recorder& recorder, const Workspace& workspace, const ShardedLogits& logits,
                    const Matrix& winners, const SelectOutputs& outputs) {
  launch_reduction(recorder, workspace, "select.winners", [&](Launch& launch) {
    const Selection first = declare_selection(launch, {logits}, {}, outputs, 0);
    WinnerSelection selection{
        first.logits, {first.logits, first}, reads<Candidate>(launch, winners)};
    selection.logits.columns = winners.columns;
    return selection;
  });
}

void select(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
            const Matrix& previous, const SelectOutputs& outputs, int position) {
  for_each_part(recorder.rank(), logits, previous, outputs, [&](const auto&... part) {
    const ScratchScope scope(recorder.rank());
    recorder.launch(make_select(recorder, workspace, part..., position, 1));
    if (const Communicator* nccl = workspace.nccl_for_summaries())
      merge_over_nccl(recorder, *nccl, part..., position);
  });
}

void select(std::span<const Workspace* const> ranks, std::span<const DraftLogits> logits,
            std::span<const Matrix> previous, std::span<const SelectOutputs> outputs,
            int position) {
  if (logits.size() != ranks.size() || previous.size() != ranks.size() ||
      outputs.size() != ranks.size()) {
    fail(ErrorCode::Misuse, "select takes one of each argument for each of its ", ranks.size(),
         " ranks");
  }
  std::deque<Recorder> recorders;
  std::vector<Recorder*> each;
  std::vector<Launch> launches;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i]->nccl_for_summaries() != nullptr) {
      fail(ErrorCode::Misuse, "over NCCL, call select from each rank's own thread");
    }
    each.push_back(&recorders.emplace_back(ranks[i]->rank()));
    launches.push_back(
        make_select(*each[i], *ranks[i], logits[i], previous[i], outputs[i], position, 1));
  }
  Recorder::launch_each(each, launches);
}

}  // namespace draftgraph::kernels
