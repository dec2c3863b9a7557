#include "draft/draft_runner.hpp"

#include <algorithm>
#include <limits>

#include "common/arguments.hpp"
#include "common/dense_output.hpp"
#include "common/limits.hpp"
#include "draft/methods/block_method.hpp"
#include "draft/methods/eagle_method.hpp"
#include "draft/methods/lookup_method.hpp"
#include "exchange/call_check.hpp"
#include "rows/row_admission.hpp"
#include "rows/tap_join.hpp"

namespace draftgraph {
namespace {

KvCapacity kv_capacity(const DrafterOptions& options) {
  return {options.slots, options.max_context,
          options.kv_tokens > 0 ? options.kv_tokens : std::numeric_limits<int>::max(),
          options.page_tokens};
}

std::unique_ptr<DraftMethod> make_method(const MethodSetup& setup) {
  switch (setup.config.method) {
    case Method::Block:
      return std::make_unique<BlockMethod>(setup);
    case Method::Eagle:
      return std::make_unique<EagleMethod>(setup);
    case Method::LanguageModel:
      return std::make_unique<ModelMethod>(setup);
    case Method::Lookup:
      break;
  }
  return std::make_unique<LookupMethod>(setup);
}

template <typename T>
Buffer part_of(const Buffer& all, int first, int count) {
  return all.empty() ? all : all.slice(sizeof(T) * first, sizeof(T) * count);
}

}  // namespace

int max_batch_of(const DrafterOptions& options) {
  return options.max_batch != 0 ? options.max_batch : std::min(options.slots, kMaxBatch);
}

const char* name_of(DraftDistribution distribution) {
  if (distribution == DraftDistribution::None) return "none";
  if (distribution == DraftDistribution::Logits) return "logits";
  return distribution == DraftDistribution::Dense ? "dense" : "top32";
}

DraftRunner::DraftRunner(const WeightLoader& loader, const DrafterConfig& config,
                         const DrafterOptions& options, TableSources tables)
    : config_(config),
      max_insert_rows_(options.max_insert_rows),
      largest_slice_(std::min(max_batch_of(options), most_in_primed_slice(config.rows))),
      space_(loader.space()),
      logits_by_slot_(options.logits),
      filler_token_(options.filler_token) {
  // With no q a draft counts as the only choice, and the likeliest one is then kept most often.
  config_.is_greedy |= options.distribution == DraftDistribution::None;
  tables.vocabulary = config.spec.vocabulary;
  tables.target = options.target;
  if (tables.tokens.count == 0) {
    tables.tokens = split_evenly(tables.vocabulary, kernels::kTokensPerDraw, loader.shard().index,
                                 loader.shard().count, "a vocabulary");
  }
  method_ = make_method({loader, config, tables, kv_capacity(options),
                         std::max(max_insert_rows_, largest_slice_ * config.rows),
                         options.embedding_offload});
  // Trainers keep these for their loss.
  for (const char* name : {"t2d", "verifier_norm.weight", "verifier_lm_head.weight"})
    loader.audit().excuse(name);
  std::ranges::copy(loader.audit().finish(), std::back_inserter(config_.decoder.warnings));
  allocate_outputs(loader.rank(), options, tables.tokens);
}

void DraftRunner::allocate_outputs(Rank& rank, const DrafterOptions& options, Range tokens) {
  const int drafts = config_.spec.drafts;
  const int batch = max_batch_of(options);
  const int top_count = options.distribution == DraftDistribution::Top32 ? kernels::kTopTokens : 0;
  const bool has_dense_q = is_dense(options.distribution) && options.logits.empty();
  const bool has_normalisers = has_dense_q && options.distribution == DraftDistribution::Logits;
  const int q_columns = has_dense_q ? tokens.count : top_count;
  outputs_ = {
      .tokens = dense_output(rank, DType::I32, batch, drafts),
      .confidences =
          dense_output(rank, DType::F32, batch, config_.block.has_confidence ? drafts : 0),
      .probabilities = Matrix::allocate(rank, DType::F32, batch * drafts, q_columns),
      .top_ids = Matrix::allocate(rank, DType::I32, batch * drafts, top_count),
      .first_token = tokens.first,
      .faults = dense_output(rank, DType::I32, batch, 1),
      .status = workspace().exchange().status().pinned,
      .checked_tokens = dense_output(rank, DType::I64, batch, drafts),
      .fault_counts = rank.allocate(sizeof(std::uint32_t) * kDraftFaultKinds, MemoryKind::Pinned),
      .normalisers = dense_output(rank, DType::F32, batch * drafts, has_normalisers ? 3 : 0)};
}

// Each size that goes to cuBLASLt has to be primed, so those are few: a whole round's rows, or a
// multiple of the most that a pipeline takes.
int DraftRunner::next_pass(int rows) const {
  rows = std::min(rows, max_insert_rows_);
  const int round = config_.spec.drafts + 1;
  const bool is_round = rows % round == 0 && rows / round <= max_batch();
  return is_round || rows < kernels::kMaxSkinnyRows ? rows : rows - rows % kernels::kMaxSkinnyRows;
}

std::vector<int> DraftRunner::insert_sizes() const {
  std::vector<int> sizes;
  for (int rows = max_insert_rows_; rows > 0; --rows) {
    if (next_pass(rows) == rows) sizes.push_back(rows);
  }
  return sizes;
}

bool DraftRunner::has_pages_on_peers() const {
  return kv().is_lent() && workspace().rank().world_size() > 1;
}

Matrix DraftRunner::joined(Recorder& recorder, std::span<const Matrix> taps, Slice rows) const {
  if (spec().taps.empty()) return {};
  if (taps.size() == 1 && taps.front().dtype == kv().dtype() && has_aligned_rows(taps.front()))
    return taps.front().slice_rows(rows.first, rows.count);
  Matrix side_by_side = Matrix::scratch(recorder, kv().dtype(), rows.count, tap_width());
  kernels::join_taps(recorder, taps, rows.first, side_by_side);
  return side_by_side;
}

void DraftRunner::insert(Recorder& recorder, std::span<const Matrix> taps, TapRows rows) const {
  if (!spec().reads_tokens) rows.tokens = {};
  const int total =
      spec().reads_tokens ? rows.tokens.rows * rows.tokens.columns : taps.front().rows;
  kernels::check_same_call(recorder, workspace(), "insert",
                           {rows.slots.rows, total, rows.offsets.rows});
  auto admitted = kernels::admit_rows(recorder, kv().contexts(), rows, total, spec().vocabulary);
  // No round has more rows than this.
  admitted.rows.plan.has_prompts = total > rows.slots.rows * (spec().drafts + 1);
  for (int first = 0, count = 0; first < total; first += count) {
    count = next_pass(total - first);
    const ScratchScope scope(recorder.rank());
    // A server's prefix cache may give one request the pages that another is filling in this call.
    method_->insert(recorder, {joined(recorder, taps, {first, count}),
                               {part_of<std::int32_t>(admitted.rows.tokens, first, count),
                                admitted.rows.plan.slice(first, count)},
                               kv().is_lent() && !rows.offsets.empty()});
  }
  if (has_pages_on_peers()) {
    kernels::revoke_stalled_rows(recorder, workspace(), kv().contexts(), admitted);
  }
}

void DraftRunner::draft(Recorder& recorder, const Batch& batch, const Matrix& chain,
                        const Matrix& owners) const {
  const int requests = batch.slots.rows;
  kernels::check_same_call(recorder, workspace(), "draft", {requests});
  for (const Slice slice : cut_into_slices(requests, largest_slice_)) {
    const ScratchScope scope(recorder.rank());
    draft_slice(recorder, batch, slice, chain, owners.empty() ? batch.slots : owners);
  }
}

void DraftRunner::draft_slice(Recorder& recorder, const Batch& batch, Slice slice,
                              const Matrix& chain, const Matrix& owners) const {
  const auto part = [&](const Matrix& all, int rows_each = 1) {
    return all.slice_rows(slice.first * rows_each, slice.count * rows_each);
  };
  const int drafts = spec().drafts;
  const kernels::OpenBlock opened =
      kernels::open_block(recorder, kv().contexts(), batch, slice.first, slice.count,
                          {config_.rows, config_.block.mask_token, config_.is_greedy});
  const Matrix q = part(outputs_.probabilities, drafts);
  const bool is_sparse = !outputs_.top_ids.empty();
  const Matrix normalisers = part(outputs_.normalisers, drafts);
  const Matrix dense_q = is_sparse || !normalisers.empty() ? Matrix{} : q;
  kernels::LogitCopies copies;
  if (!is_sparse) copies = {normalisers.empty() ? logits_by_slot_ : q, normalisers.empty()};
  const Chooser chooser{
      recorder,
      workspace(),
      {part(outputs_.tokens), recorder.scratch(sizeof(kernels::Summary) * slice.count * drafts),
       part(outputs_.top_ids, drafts), is_sparse ? q : Matrix{}, copies, !dense_q.empty()},
      {opened.rows.tokens, DType::I32, slice.count, 1, config_.rows},
      part(chain),
      config_.is_greedy && !is_sparse};
  const Drafted drafted = method_->draft(recorder, opened, chooser);
  if (has_pages_on_peers()) kernels::share_refusals(recorder, workspace(), kv().contexts(), opened);
  const kernels::ChosenDrafts chosen{
      drafted.logits, chooser.outputs.summaries, chooser.chain(),
      drafted.hidden, kv().contexts().lost_rows, workspace().exchange().status().on_device,
      opened.refusals};
  const kernels::ServerOutputs server{part(outputs_.checked_tokens),
                                      filler_token_,
                                      outputs_.fault_counts,
                                      logits_by_slot_,
                                      chooser.outputs.top_ids,
                                      chooser.outputs.top_probabilities,
                                      normalisers};
  kernels::write_draft_outputs(recorder, chosen, drafted.confidence, dense_q,
                               part(outputs_.confidences), part(outputs_.faults), server);
  kernels::write_filler_logits(recorder, owners, chosen, slice.first, part(outputs_.faults),
                               server);
}

}  // namespace draftgraph
