#include "ops/select.hpp"

#include <algorithm>
#include <deque>

#include "draftgraph/error.hpp"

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

ChainPlan plan_chain(Launch& launch, Recorder& recorder, const Workspace& workspace,
                     const Selection& selection, int positions) {
  const std::size_t batch = selection.rows();
  const int tiles = ceil_div(selection.logits.columns, kReductionTile);
  const int segment_tiles =
      std::min(kMaxSegmentTiles, ceil_div(tiles, recorder.rank().sm_budget()));
  ChainPlan plan{.positions = positions,
                 .segment_tiles = segment_tiles,
                 .segments = ceil_div(tiles, segment_tiles),
                 .mailbox = workspace.exchange().open(launch, selection.rows()),
                 .sync = workspace.open_grid_sync(launch)};
  if (selection.is_sparse()) {
    plan.tile_bests = launch.writes<Candidate>(recorder.scratch(sizeof(Candidate) * batch * tiles));
  } else {
    plan.parts = launch.writes<Summary>(
        recorder.scratch(sizeof(Summary) * positions * batch * plan.segments));
  }
  return plan;
}

Launch make_select(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
                   const Matrix& previous, const SelectOutputs& outputs, int position,
                   int positions) {
  const ShardedLogits& base = logits.base;
  const int batch = base.batch();
  if (batch < 1 || batch > kMaxSelectBatch || position < 0 || position >= base.rows_each) {
    fail(ErrorCode::Misuse, "select takes 1 to ", kMaxSelectBatch,
         " sequences and a position below ", base.rows_each, ", not ", batch, " and ", position);
  }
  const Matrix& w2 = logits.markov_w2;
  const DType dtype = w2.empty() ? DType::BF16 : w2.dtype;  // without a bias any variant does
  Launch launch{.name = "select", .variant = concat("select ", name_of(dtype))};
  const Selection selection{
      LogitRows::declare(launch, base, AccessMode::Write),
      position,
      {dtype, reads(launch, logits.markov_w1), reads_early(launch, w2), batch, w2.columns, w2.rows},
      reads<std::int32_t>(launch, previous.slice_rows(0, batch)),
      writes<std::int32_t>(launch, outputs.tokens.slice_rows(0, batch)),
      launch.writes<Summary>(outputs.summaries.slice(0, base.values.rows * sizeof(Summary))),
      writes<std::int32_t>(launch, outputs.top_ids.slice_rows(0, base.values.rows)),
      writes<float>(launch, outputs.top_probabilities.slice_rows(0, base.values.rows))};
  [[maybe_unused]] const ChainPlan plan =
      plan_chain(launch, recorder, workspace, selection, positions);
  if constexpr (kHasCuda) launch.gpu = select_on_gpu(recorder.rank(), selection, plan);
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

}  // namespace

void select_chain(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
                  const Matrix& anchors, const SelectOutputs& outputs) {
  const ScratchScope scope(recorder.rank());
  recorder.launch(
      make_select(recorder, workspace, logits, anchors, outputs, 0, logits.base.rows_each));
}

void select(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
            const Matrix& previous, const SelectOutputs& outputs, int position) {
  const ScratchScope scope(recorder.rank());
  recorder.launch(make_select(recorder, workspace, logits, previous, outputs, position, 1));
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
    each.push_back(&recorders.emplace_back(ranks[i]->rank()));
    launches.push_back(
        make_select(*each[i], *ranks[i], logits[i], previous[i], outputs[i], position, 1));
  }
  Recorder::launch_each(each, launches);
}

}  // namespace draftgraph::kernels
