#pragma once

#include <algorithm>
#include <vector>

#include "bench/load.hpp"
#include "bench/random_values.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"
#include "common/limits.hpp"
#include "sampling/accept.hpp"

namespace draftgraph::bench {

// A round's accepting, alone: the target's distribution from random logits, the verdict on drafts
// with a dense q, and the next token. The load's contexts do not matter.
inline Times time_accept(Rank& rank, const ModelShape& shape, const Load& load, int replays) {
  constexpr float kLogitDeviation = 3;  // about a trained model's
  expect_within("the batch", load.batch, 1, kMaxBatch);
  expect_within("the drafts of the shape", shape.drafts, 1, kMaxDrafts);
  expect_within("the rank count", rank.world_size(), 1, 1);
  const int rows = load.batch * (shape.drafts + 1);
  std::vector<Sequence> sequences;
  sequences.reserve(load.batch);
  for (int slot = 0; slot < load.batch; ++slot)
    sequences.push_back({slot, 0, 0, 0, load.sampling_of(slot)});
  const kernels::ShardedLogits logits{
      random_matrix(rank, DType::F32, rows, shape.vocabulary, kLogitDeviation),
      rank.allocate_copy(sequences), shape.drafts + 1, 0, shape.vocabulary};
  // A uniform q, of which any token is a possible draft.
  const Proposal proposal{
      Matrix::allocate(rank, DType::I32, load.batch, shape.drafts),
      Matrix::allocate(rank, DType::F32, load.batch * shape.drafts, shape.vocabulary)};
  const std::vector<float> q(shape.vocabulary, 1 / static_cast<float>(shape.vocabulary));
  for (int row = 0; row < proposal.probabilities.rows; ++row)
    rank.upload(proposal.probabilities.slice_rows(row, 1).buffer, std::as_bytes(std::span(q)));
  const kernels::Workspace workspace(rank, rows, shape.hidden);
  const Buffer verdicts = rank.allocate(load.batch * sizeof(kernels::Verdict));

  const Step accept = [&](Recorder& recorder) {
    const kernels::TargetDistribution p = kernels::find_distribution(recorder, workspace, logits);
    kernels::judge_drafts(recorder, workspace, p, proposal, verdicts);
    kernels::draw_next_token(recorder, workspace, p, proposal, verdicts);
  };
  Times times = time_graph(rank, accept, replays);
  std::vector<kernels::Verdict> found(load.batch);
  rank.download(std::as_writable_bytes(std::span(found)), verdicts);
  if (std::ranges::any_of(found, [](const auto& one) { return one.fault != DraftFault::None; }))
    fail(ErrorCode::Device, "accepting found a fault, so the time means nothing");
  return times;
}

}  // namespace draftgraph::bench
