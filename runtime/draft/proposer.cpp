#include "draft/proposer.hpp"

#include "draftgraph/capture_context.hpp"

namespace draftgraph {
namespace {

// Every batch up to this has a graph of its own, since padding costs as much as real requests do.
// A larger one keeps the device so long that eager launches add little.
constexpr int kLargestGraphBatch = 128;

int last_anchor(const DraftRunner& runner) {
  return runner.kv().max_context() - 1 - runner.spec().spare_positions;
}

}  // namespace

void Proposer::record(Recorder& recorder, const DraftRunner& runner, const TargetStep& step) {
  const ScratchScope scope(recorder.rank());
  const int requests = step.slots.rows;
  const kernels::StagedStep staged{requests, recorder.scratch(sizeof(Span) * requests),
                                   recorder.scratch(sizeof(Sequence) * requests)};
  kernels::stage_step(recorder, step, last_anchor(runner), staged);
  TapRows rows = as_tap_rows(staged.spans, requests);
  rows.offsets = step.offsets;
  rows.tokens = step.tokens;
  {
    const ScratchScope insert_scope(recorder.rank());
    runner.insert(recorder, step.taps, rows);
  }
  runner.draft(recorder, as_batch(staged.sequences, requests), {}, rows.slots);
}

void Proposer::run(Recorder& recorder, const DraftRunner& runner, const TargetStep& step) const {
  const auto found = graphs_.find(step.slots.rows);
  if (!step.is_decode || found == graphs_.end() || CaptureContext::active())
    return record(recorder, runner, step);
  kernels::stage_step(recorder, step, last_anchor(runner), staged_for(step.slots.rows));
  found->second.replay(recorder.stream());
}

kernels::StagedStep Proposer::staged_for(int batch) const {
  kernels::StagedStep part = staged_;
  part.requests = batch;
  part.taps = staged_.taps.slice_rows(0, batch * staged_.rows_each);
  return part;
}

void Proposer::capture(const DraftRunner& runner) {
  Rank& rank = runner.workspace().rank();
  const DrafterSpec& spec = runner.spec();
  const int largest = std::min(runner.max_batch(), kLargestGraphBatch);
  rank.together("to capture the drafter's proposals", [&] {
    rank.synchronize();
    drop_graphs();
    if (staged_.requests > 0) return;
    const int rows = largest * (spec.drafts + 1);
    staged_ = {largest,
               rank.allocate(sizeof(Span) * largest),
               rank.allocate(sizeof(Sequence) * largest),
               spec.drafts + 1,
               Matrix::allocate(rank, runner.kv().dtype(), rows, runner.tap_width()),
               spec.reads_tokens ? rank.allocate(sizeof(std::int32_t) * rows) : Buffer()};
  });
  std::map<int, Graph> graphs;
  rank.together("to keep the drafter's proposals", [&] {
    for (int batch = 1; batch <= largest; ++batch) {
      const kernels::StagedStep staged = staged_for(batch);
      const int token_rows = spec.reads_tokens ? batch * staged.rows_each : 0;
      graphs.emplace(batch, CaptureContext(rank).capture(rank.stream(), [&] {
        Recorder recorder(rank);
        const TapRows rows = as_tap_rows(staged.spans, batch, staged.tokens, token_rows);
        {
          const ScratchScope insert_scope(rank);
          runner.insert(recorder, {&staged.taps, 1}, rows);
        }
        runner.draft(recorder, as_batch(staged.sequences, batch), {}, rows.slots);
      }));
    }
  });
  graphs_ = std::move(graphs);
}

}  // namespace draftgraph
