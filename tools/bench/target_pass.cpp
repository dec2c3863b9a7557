#include "bench/target_pass.hpp"

#include <algorithm>
#include <numeric>

#include "bench/random_checkpoint.hpp"
#include "engine/target.hpp"
#include "model/decoder.hpp"
#include "model/limits.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kMaxTokens = 64;

void expect_usable_logits(Rank& rank, const Buffer& distributions, int tokens) {
  std::vector<kernels::RowDistribution> rows(tokens);
  rank.download(std::as_writable_bytes(std::span(rows)), distributions);
  if (std::ranges::all_of(rows, [](const auto& row) { return row.summary.is_valid(); })) return;
  fail(ErrorCode::Device, "the target gave unusable logits, so the time means nothing");
}

}  // namespace

TargetPass::TargetPass(std::shared_ptr<Rank> rank, ModelShape shape, int longest_context)
    : rank_(std::move(rank)), shape_(std::move(shape)) {
  expect_within("the rank count", rank_->world_size(), 1, 1);
  expect_within("the context", longest_context, 0, kMaxContext);
  const std::shared_ptr<Checkpoint> checkpoint = random_target(shape_);
  DecoderConfig config = read_target_config(*checkpoint);
  config.normed_heads = shape_.normed_heads;
  const int positions = longest_context + kMaxTokens;
  decoder_ = std::make_unique<Decoder>(WeightLoader(*rank_, *checkpoint, DType::BF16), config,
                                       KvCapacity{1, positions, positions}, kMaxTokens);
  fill_random(*rank_, decoder_->kv().pages().pool, DType::BF16);
}

TargetPass::~TargetPass() = default;

Times TargetPass::time(int tokens, int context, int replays) {
  expect_within("the token count", tokens, 1, kMaxTokens);
  expect_within("the context", context, 0, kMaxContext);
  Rank& rank = *rank_;
  decoder_->kv().release(0);
  decoder_->kv().add(0, context + tokens);
  std::vector<std::int32_t> ids(tokens);
  std::iota(ids.begin(), ids.end(), 1);
  const kernels::TokenRows rows{
      rank.allocate_copy(ids),
      {rank.allocate_copy(std::vector{Span{0, context, tokens}}), 1, tokens}};
  const Buffer sequence = rank.allocate_copy(std::vector{Sequence{0, context, ids.front()}});
  const Taps taps{shape_.taps,
                  Matrix::allocate(rank, DType::BF16, tokens,
                                   static_cast<int>(shape_.taps.size()) * shape_.hidden)};

  Buffer distributions;  // scratch, which nothing else uses before it is read
  const Step pass = [&](Recorder& recorder) {
    const Decoder::Scored scored =
        decoder_->score(recorder, rows, kernels::Visibility::Causal, sequence, taps);
    distributions = kernels::find_distribution(recorder, decoder_->workspace(), scored.logits).rows;
  };
  Times times = time_graph(rank, pass, replays);
  expect_usable_logits(rank, distributions, tokens);
  return times;
}

}  // namespace draftgraph::bench
