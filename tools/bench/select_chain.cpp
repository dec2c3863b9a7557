#include "bench/select_chain.hpp"

#include "bench/cache_flush.hpp"
#include "bench/draft_step.hpp"
#include "bench/random_values.hpp"
#include "common/limits.hpp"
#include "sampling/draft_outputs.hpp"

namespace draftgraph::bench {
namespace {

constexpr float kWeightDeviation = 0.02F;

}  // namespace

Times time_select_chain(Rank& rank, const ModelShape& shape, int batch, int replays) {
  expect_within("the batch", batch, 1, kMaxBatch);
  expect_within("the drafts of the shape", shape.drafts, 1, kMaxDrafts);
  expect_within("the rank count", rank.world_size(), 1, 1);
  const int rows = batch * shape.drafts;
  std::vector<Sequence> sequences;
  std::vector<std::int32_t> anchor_ids;
  for (int slot = 0; slot < batch; ++slot) {
    anchor_ids.push_back(slot + 1);
    sequences.push_back(
        {slot, 0, slot + 1, 0, {.temperature = 1, .seed = static_cast<std::uint64_t>(slot)}});
  }
  const auto markov_weight = [&] {
    return random_matrix(rank, DType::BF16, shape.vocabulary, shape.markov_rank, kWeightDeviation);
  };
  const kernels::Workspace workspace(rank, rows, shape.hidden);
  const Matrix anchors{rank.allocate_copy(anchor_ids), DType::I32, batch, 1, 1};
  const Matrix unbiased = random_matrix(rank, DType::F32, rows, shape.vocabulary);
  const Matrix biased = random_matrix(rank, DType::F32, rows, shape.vocabulary);
  const kernels::DraftLogits logits{
      {biased, rank.allocate_copy(sequences), shape.drafts, 0, shape.vocabulary},
      markov_weight(),
      markov_weight()};
  const kernels::Activations hidden{random_matrix(rank, DType::BF16, rows, shape.hidden)};
  const kernels::ConfidenceHead head{
      random_matrix(rank, DType::F32, 1, shape.hidden + shape.markov_rank, kWeightDeviation)
          .buffer};
  const kernels::SelectOutputs chosen{Matrix::allocate(rank, DType::I32, batch, shape.drafts),
                                      rank.allocate(sizeof(kernels::Summary) * rows)};
  const Matrix probabilities = Matrix::allocate(rank, DType::F32, rows, shape.vocabulary);
  const Matrix confidences = Matrix::allocate(rank, DType::F32, batch, shape.drafts);
  const Matrix faults = Matrix::allocate(rank, DType::I32, batch, 1);
  const CacheFlush flush(rank);

  const Step chain = [&](Recorder& recorder) {
    kernels::select_chain(recorder, workspace, logits, anchors, chosen);
    kernels::write_draft_outputs(recorder, {logits, chosen.summaries, chosen.tokens, hidden}, head,
                                 probabilities, confidences, faults);
  };
  Times times = time_graph(rank, chain, replays, [&] {
    // The chain adds its bias in place.
    rank.driver()->copy(rank.stream(), biased.buffer.data(), unbiased.buffer.data(),
                        unbiased.buffer.size());
    flush.enqueue();
  });
  expect_usable_drafts(rank, faults);
  return times;
}

}  // namespace draftgraph::bench
