#include "bench/target_pass.hpp"

#include <algorithm>

#include "bench/random_values.hpp"
#include "bench/row_plans.hpp"
#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"
#include "engine/target.hpp"
#include "model/decoder.hpp"
#include "sampling/distribution.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kMaxTokens = 64;

void expect_usable_logits(Rank& rank, const Buffer& distributions, int count) {
  std::vector<kernels::RowDistribution> rows(count);
  rank.download(std::as_writable_bytes(std::span(rows)), distributions);
  if (std::ranges::all_of(rows, [](const auto& row) { return row.summary.is_valid(); })) return;
  fail(ErrorCode::Device, "the target gave unusable logits, so the time means nothing");
}

}  // namespace

TargetPass::TargetPass(std::shared_ptr<Rank> rank, ModelShape shape, const std::vector<Load>& loads,
                       int tokens)
    : rank_(std::move(rank)), shape_(std::move(shape)), tokens_(tokens) {
  expect_within("the rank count", rank_->world_size(), 1, 1);
  expect_within("the token count", tokens, 1, kMaxTokens);
  room_ = Room::for_loads(loads, tokens);
  const std::shared_ptr<Checkpoint> checkpoint = random_target(shape_);
  decoder_ = std::make_unique<Decoder>(
      WeightLoader(*rank_, *checkpoint, DType::BF16), read_target_config(*checkpoint),
      KvCapacity{room_.slots, room_.max_context, room_.kv_tokens}, room_.slots * tokens);
  fill_random(*rank_, decoder_->kv().blocks().pool(Tier::Device), DType::BF16);
}

TargetPass::~TargetPass() = default;

Times TargetPass::time(const Load& load, int replays) {
  room_.expect_fits(load, tokens_);
  Rank& rank = *rank_;
  for (int slot = 0; slot < room_.slots; ++slot) decoder_->kv().release(rank.stream(), slot);
  const int row_count = load.batch * tokens_;
  std::vector<std::int32_t> ids(row_count);
  for (int row = 0; row < row_count; ++row) ids[row] = (row + 1) % shape_.vocabulary;
  std::vector<Span> spans;
  std::vector<Sequence> sequences;
  for (int slot = 0, first_row = 0; slot < load.batch; ++slot, first_row += tokens_) {
    const int context = load.context_of(slot);
    decoder_->kv().add(rank.stream(), slot, context + tokens_);
    spans.push_back({slot, context, tokens_});
    sequences.push_back({slot, context, ids[first_row]});
  }
  const kernels::TokenRows rows{rank.allocate_copy(ids), upload_plan(rank, spans, tokens_)};
  const Buffer batch = rank.allocate_copy(sequences);
  const Taps taps{shape_.taps,
                  Matrix::allocate(rank, DType::BF16, row_count,
                                   static_cast<int>(shape_.taps.size()) * shape_.hidden)};

  Buffer distributions;
  const Step pass = [&](Recorder& recorder) {
    const kernels::ShardedLogits logits =
        decoder_->score(recorder, {.rows = rows, .taps = taps}, batch, tokens_);
    distributions = kernels::find_distribution(recorder, decoder_->workspace(), logits).rows;
  };
  Times times = time_graph(rank, pass, replays);
  // This is scratch, but no other step has run since.
  expect_usable_logits(
      rank, Buffer::borrow(distributions.data(), distributions.size(), rank.device()), row_count);
  return times;
}

}  // namespace draftgraph::bench
