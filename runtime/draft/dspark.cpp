#include "draft/dspark.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "draft/dense_output.hpp"
#include "draftgraph/error.hpp"
#include "model/limits.hpp"

namespace draftgraph {
namespace {

std::vector<int> read_taps(const JsonFile& config, int target_layers) {
  const std::vector<std::int64_t> taps = config.integers("target_layer_ids", -1, target_layers - 1);
  if (taps.empty() || std::set(taps.begin(), taps.end()).size() != taps.size()) {
    config.refuse("target_layer_ids", "must list one or more layers, each once");
  }
  return {taps.begin(), taps.end()};
}

KvCapacity kv_capacity(const DrafterOptions& options) {
  return {options.slots, options.max_context,
          options.kv_tokens > 0 ? options.kv_tokens : std::numeric_limits<int>::max(),
          options.page_tokens};
}

}  // namespace

DSparkConfig read_dspark_config(const Checkpoint& checkpoint) {
  const JsonFile file = JsonFile::read(checkpoint, "config.json");
  expect_architecture(file, kDSparkArchitecture, "drafter");
  const DecoderConfig decoder = read_qwen3_config(file);
  const int target_layers = file.integer("num_target_layers", 1, kMaxLayers);
  const int markov_rank = file.integer("markov_rank", 0, kernels::kMaxMarkovRank);
  const std::string head_type = file.text("markov_head_type", "vanilla");
  if (markov_rank > 0 && head_type != "vanilla") {
    file.refuse("markov_head_type", concat("is '", head_type, "', which is not supported"));
  }
  return {.spec = {decoder.hidden_size, decoder.vocabulary, target_layers,
                   read_taps(file, target_layers), file.integer("block_size", 1, kMaxDrafts)},
          .decoder = decoder,
          .mask_token = file.integer("mask_token_id", 0, decoder.vocabulary - 1),
          .markov_rank = markov_rank,
          .has_confidence = file.flag("enable_confidence_head",
                                      checkpoint.has_tensor("confidence_head.proj.weight")),
          .confidence_reads_markov = file.flag("confidence_head_with_markov", true)};
}

DSpark::DSpark(const WeightLoader& loader, const DSparkConfig& config,
               const DrafterOptions& options, const LentVocabulary& lent)
    : config_(config),
      max_insert_rows_(options.max_insert_rows),
      decoder_(loader, config.decoder, kv_capacity(options),
               std::max(options.max_insert_rows, options.slots * config.spec.drafts), lent,
               {.embeds_from_host = options.embedding_offload}) {
  Rank& rank = loader.rank();
  const int hidden = config.spec.hidden_size;
  const int tap_width = static_cast<int>(config.spec.taps.size()) * hidden;
  constexpr int kColumnAlignment = 8;  // a product's input starts on a 16-byte boundary
  tap_columns_ = split_evenly(tap_width, kColumnAlignment, loader.shard().index,
                              loader.shard().count, loader.checkpoint().name() + ": a tap width");
  fc_ = loader.stack({loader.columns_of("fc.weight", hidden, tap_width, tap_columns_)});
  hidden_norm_ = loader.norm("hidden_norm.weight", hidden, config.decoder.epsilon);
  context_kv_ = decoder_.load_stacked_kv(loader);
  load_heads(loader);
  allocate_outputs(rank, options);
}

void DSpark::load_heads(const WeightLoader& loader) {
  const int vocabulary = config_.spec.vocabulary;
  if (config_.markov_rank > 0) {
    const auto load = [&](const std::string& name, Range tokens) {
      return loader.stack({loader.rows_of(name, vocabulary, config_.markov_rank, tokens)});
    };
    // Every rank holds all of W1, which saves an exchange at each position.
    markov_w1_ = load("markov_head.markov_w1.weight", {0, vocabulary});
    markov_w2_ = load("markov_head.markov_w2.weight", decoder_.shard().vocabulary);
  }
  if (config_.has_confidence) {
    const int inputs =
        config_.spec.hidden_size + (config_.confidence_reads_markov ? config_.markov_rank : 0);
    confidence_ = {loader.upload(loader.floats("confidence_head.proj.weight", {1, inputs})),
                   loader.floats("confidence_head.proj.bias", {1}).front()};
  }
}

void DSpark::allocate_outputs(Rank& rank, const DrafterOptions& options) {
  const int drafts = config_.spec.drafts;
  const int rows = options.slots * drafts;
  const Range tokens = decoder_.shard().vocabulary;
  const bool dense = options.distribution == DraftDistribution::Dense;
  outputs_ = {.tokens = dense_output(rank, DType::I32, options.slots, drafts),
              .confidences = dense_output(rank, DType::F32, options.slots,
                                          config_.has_confidence ? drafts : 0),
              .probabilities = Matrix::allocate(rank, DType::F32, rows,
                                                dense ? tokens.count : kernels::kTopTokens),
              .top_ids = Matrix::allocate(rank, DType::I32, rows, dense ? 0 : kernels::kTopTokens),
              .first_token = tokens.first,
              .faults = dense_output(rank, DType::I32, options.slots, 1),
              .status = workspace().exchange().status().pinned};
}

// Each size that goes to cuBLASLt has to be primed, so those are few: a whole round's rows, or a
// multiple of the most that a pipeline takes.
int DSpark::next_pass(int rows) const {
  rows = std::min(rows, max_insert_rows_);
  const int round = config_.spec.drafts + 1;
  const bool is_round = rows % round == 0 && rows / round <= outputs_.tokens.rows;
  return is_round || rows < kernels::kMaxSkinnyRows ? rows : rows - rows % kernels::kMaxSkinnyRows;
}

std::vector<int> DSpark::insert_sizes() const {
  std::vector<int> sizes;
  for (int rows = max_insert_rows_; rows > 0; --rows) {
    if (next_pass(rows) == rows) sizes.push_back(rows);
  }
  return sizes;
}

void DSpark::insert(Recorder& recorder, const Matrix& taps, const TapRows& rows) {
  const auto admitted = kernels::admit_rows(recorder, kv().contexts(), rows, taps.rows);
  const Matrix mine = taps.slice_columns(tap_columns_.first, tap_columns_.count);
  for (int first = 0, count = 0; first < taps.rows; first += count) {
    count = next_pass(taps.rows - first);
    const ScratchScope scope(recorder.rank());
    auto context = kernels::ResidualStream::scratch(recorder, fc_.dtype, count, fc_.rows);
    const RowLayout layout{admitted.spans.slice(first * sizeof(Span), count * sizeof(Span)), count,
                           1};
    kernels::run_pipeline(recorder, workspace(), [&](kernels::Pipeline& pipeline) {
      kernels::project_residual(pipeline, {"fc", {mine.slice_rows(first, count)}, fc_},
                                {.accumulate = false, .next_norm = hidden_norm_}, context);
      decoder_.write_stacked_kv(pipeline, context_kv_, context.normed, layout);
    });
  }
  if (has_pages_on_peers()) {
    kernels::revoke_stalled_rows(recorder, workspace(), kv().contexts(), admitted);
  }
}

bool DSpark::has_pages_on_peers() { return kv().is_lent() && workspace().rank().world_size() > 1; }

void DSpark::draft(Recorder& recorder, const Batch& batch) { draft_along(recorder, batch, {}); }

void DSpark::draft_along(Recorder& recorder, const Batch& batch, const Matrix& chain) {
  const int drafts = config_.spec.drafts;
  const int requests = batch.slots.rows;
  const kernels::OpenBlock opened =
      kernels::open_block(recorder, kv().contexts(), batch, drafts, config_.mask_token);
  const auto& [sequences, refusals, block] = opened;
  // The block's own K and V land past the context, where the next insert overwrites them.
  const auto [hidden, base] =
      decoder_.score(recorder, block, kernels::Visibility::WholeSpan, sequences);
  const kernels::DraftLogits logits{base, markov_w1_, markov_w2_};

  const bool dense = outputs_.top_ids.empty();
  const kernels::SelectOutputs chosen{
      outputs_.tokens, recorder.scratch(sizeof(kernels::Summary) * requests * drafts),
      outputs_.top_ids, dense ? Matrix{} : outputs_.probabilities};
  const Matrix anchors{block.tokens, DType::I32, requests, 1, drafts};
  if (chain.empty()) {
    kernels::select_chain(recorder, workspace(), logits, anchors, chosen);
  } else {
    for (int position = 0; position < drafts; ++position) {
      kernels::select(recorder, workspace(), logits,
                      position == 0 ? anchors : chain.slice_columns(position - 1, 1), chosen,
                      position);
    }
  }
  if (has_pages_on_peers()) kernels::share_refusals(recorder, workspace(), kv().contexts(), opened);
  kernels::write_draft_outputs(
      recorder,
      {logits, chosen.summaries, chain.empty() ? outputs_.tokens : chain, hidden,
       kv().pages().lost_rows, workspace().exchange().status().on_device, refusals},
      confidence_, dense ? outputs_.probabilities : Matrix{}, outputs_.confidences,
      outputs_.faults);
}

}  // namespace draftgraph
