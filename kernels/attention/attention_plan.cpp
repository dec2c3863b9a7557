#include "attention/attention_plan.hpp"

#include "core/phases.hpp"
#include "pipeline/wide_kernel.hpp"

namespace draftgraph::kernels {
namespace {

// A stage reads K and V once for every few rows, so longer runs go to the prompt kernel.
constexpr int kMostStageRows = 64;
// But that kernel gives all of a request's keys to one block, which a small pass would wait for.
constexpr int kMostMixedRows = 256;
// A step has a tile for each of a block's two teams of warps. But if one tile is this long, it is
// quicker to give each to an idle block than for the teams to meet.
constexpr int kMostStepKeys = 64;
// In a wide pipeline, a warpgroup that has more than its share speeds up when its SM's other one
// has ended. On an H200 that costs less than the merges do.
constexpr int kWideSlackSteps = 5;

}  // namespace

AttentionPlan AttentionPlan::of_pass(int pass) const {
  const auto part = [&](const Buffer& all) {
    const std::size_t each = all.size() / (rows.count / out.rows);
    return all.slice(pass * each, each);
  };
  return {
      rows.slice(pass * out.rows, out.rows), shape, part(visible), part(pieces), part(merges), out};
}

WorkShape shape_work(const RowPlan& rows, const KvShape& kv, int group, int sms) {
  const int size = padded_head_size(kv.head_size);
  if (rows.count > rows.runs * kMostStageRows ||
      (rows.has_prompts && rows.count > kMostMixedRows)) {
    WorkShape shape{kv.heads, group, kPromptQueries, prompt_tile_keys(size)};
    shape.blocks = shape.most_items(rows) * kv.heads;
    return shape;
  }
  // It is worth a few idle SMs if every KV head gets as many. The heads of one token, which are
  // neighbours in memory, are then read at about the same time.
  const int spare = sms % kv.heads;
  return {kv.heads,
          group,
          kStageQueries,
          stage_tile_keys(size),
          std::min(2 * stage_tile_keys(size), kMostStepKeys),
          spare <= sms / 16 ? sms - spare : sms};
}

AttentionPlan plan_attention(Recorder& recorder, const RowPlan& rows, const Mask& mask,
                             const CacheGroup& kv, const Matrix& out) {
  const Rank& rank = recorder.rank();
  const bool is_wide = prefers_wide(rank, out.rows) && kv.shape.head_size <= 128;
  WorkShape shape =
      shape_work(rows.slice(0, out.rows), kv.shape, out.columns / kv.shape.token_elements(),
                 is_wide ? count_wide_blocks(rank) * kWideGroups : rank.sm_budget());
  if (is_wide && shape.splits_items()) {
    shape.slack_steps = kWideSlackSteps;
    if (rows.longest_run * shape.group > kStageQueries) shape.tile_queries = kMostWideQueries;
  }
  return plan_attention(recorder, rows, mask, shape, kv.block_table.columns * kv.page_tokens, out);
}

AttentionPlan plan_attention(Recorder& recorder, const RowPlan& rows, const Mask& mask,
                             const WorkShape& shape, int capacity, const Matrix& out) {
  const int passes = rows.count / out.rows;
  // Scratch is sized for the most runs that the rows could make, so that priming one plan of this
  // many rows covers any other. That also covers either kernel.
  const std::size_t starts =
      static_cast<std::size_t>(out.rows) * ceil_div(shape.group, kStageQueries);
  const std::size_t pieces =
      std::max(recorder.rank().sm_budget() * kWideGroups, shape.splits_items() ? shape.blocks : 0) +
      starts * shape.kv_heads;
  AttentionPlan plan{rows,
                     shape,
                     recorder.scratch(sizeof(VisibleKeys) * rows.count),
                     recorder.scratch(sizeof(Piece) * pieces * passes),
                     recorder.scratch(sizeof(QueryTile) * pieces * passes),
                     out};
  const ScratchScope scope(recorder.rank());
  Launch launch{.name = "plan_attention"};
  const int per_word = static_cast<int>(sizeof(std::uint32_t) / size_of(out.dtype));
  const WorkPlanner planner{
      RowPlaces::declare(launch, rows),
      out.rows,
      mask,
      capacity,
      shape,
      launch.writes<WorkPlanner::Tally>(
          recorder.scratch(sizeof(WorkPlanner::Tally) * starts * passes)),
      launch.writes<VisibleKeys>(plan.visible),
      launch.writes<Piece>(plan.pieces),
      launch.writes<QueryTile>(plan.merges),
      launch.writes<std::int32_t>(recorder.scratch(sizeof(std::int32_t) * passes)),
      {launch.writes<std::uint32_t>(out.buffer), out.stride / per_word},
      out.columns / per_word};
  const int groups = 1 + ceil_div(out.rows, WorkPlanner::kRowsPerGroup);
  launch_in_phases(recorder, launch, PassPlanners{planner, groups, static_cast<int>(pieces)},
                   passes * groups);
  return plan;
}

}  // namespace draftgraph::kernels
