#include "model/layers/token_tables.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/foreign_target.hpp"
#include "rows/elementwise.hpp"
#include "sampling/shortlist.hpp"

namespace draftgraph {
namespace {

struct StoredTable {
  const Checkpoint* checkpoint = nullptr;
  std::string name;

  bool operator==(const StoredTable&) const = default;
};

StoredTable in_target(const Checkpoint& drafter, const Checkpoint* target, bool is_head) {
  const char* const what = is_head ? "lm_head" : "embedding";
  if (target == nullptr) {
    fail(ErrorCode::InvalidInput, drafter.name(), " uses its target's ", what,
         ", so give it `target`, or lend it `", what, "`");
  }
  return {target, find_target_table(*target, is_head ? TokenTable::Head : TokenTable::Embedding)};
}

// A tied model may store its one matrix under either name.
StoredTable own_embedding(const Checkpoint& checkpoint, const DecoderConfig& config) {
  const std::string name = config.embedding_name();
  const bool stored_as_head = config.tied_embeddings && config.draft_vocabulary == 0 &&
                              !checkpoint.has_tensor(name) && checkpoint.has_tensor(kHeadName);
  return {&checkpoint, stored_as_head ? kHeadName : name};
}

// As in transformers 5, a stored head that differs from the embedding wins over the tie.
StoredTable own_head(const WeightLoader& loader, const DecoderConfig& config, Range rows) {
  const Checkpoint& checkpoint = loader.checkpoint();
  const StoredTable embedding = own_embedding(checkpoint, config);
  const bool is_tied =
      config.tied_embeddings && config.draft_vocabulary == 0 && !config.borrows_embedding &&
      (!checkpoint.has_tensor(kHeadName) ||
       loader.same_rows(kHeadName, embedding.name, config.vocabulary, config.hidden_size, rows));
  loader.refuse_bias(kHeadName);
  return is_tied ? embedding : StoredTable{&checkpoint, kHeadName};
}

// Which of a stored head's rows a rank holds, and which of those each of its tokens has.
struct HeadRows {
  int stored = 0;
  std::vector<int> rows;
  std::vector<std::int32_t> columns;
};

HeadRows find_head_rows(const Checkpoint& checkpoint, const DecoderConfig& config,
                        const TableSources& sources, Range held) {
  const Range tokens = sources.tokens;
  const std::vector<int> draft_ids = read_draft_ids(checkpoint, config, tokens);
  HeadRows head{config.vocabulary, std::vector<int>(held.count), std::vector(tokens.count, -1)};
  std::iota(head.rows.begin(), head.rows.end(), held.first);
  if (!draft_ids.empty() && !config.borrows_head) {
    head.stored = config.draft_vocabulary;
    head.rows = draft_ids;
    std::erase(head.rows, -1);
    std::ranges::sort(head.rows);
    if (head.rows.empty()) head.rows = {0};  // a product needs one, though no token reads it
  }
  for (int column = 0; column < held.count; ++column) {
    if (!draft_ids.empty() && draft_ids[column] < 0) continue;
    head.columns[column] =
        draft_ids.empty() || config.borrows_head
            ? column
            : static_cast<int>(std::ranges::lower_bound(head.rows, draft_ids[column]) -
                               head.rows.begin());
  }
  // All ranks must launch the same, so this does not go by the rank's own tokens.
  if (draft_ids.empty() && config.vocabulary >= sources.vocabulary) head.columns.clear();
  return head;
}

}  // namespace

std::vector<int> read_draft_ids(const Checkpoint& checkpoint, const DecoderConfig& config,
                                Range tokens) {
  if (config.draft_vocabulary == 0) return {};
  const HostTensor stored = checkpoint.tensor("d2t", {config.draft_vocabulary});
  if (stored.dtype != DType::I32 && stored.dtype != DType::I64) {
    fail(ErrorCode::InvalidInput, checkpoint.name(), ": tensor 'd2t' is ", name_of(stored.dtype),
         ", but must hold integers");
  }
  const auto offset_of = [&]<typename Integer>(int id, Integer offset) -> std::int64_t {
    std::memcpy(&offset, stored.data.get() + sizeof(offset) * id, sizeof(offset));
    return offset;
  };
  std::vector ids(config.vocabulary, -1);
  for (int id = 0; id < config.draft_vocabulary; ++id) {
    const std::int64_t offset =
        stored.dtype == DType::I32 ? offset_of(id, std::int32_t{}) : offset_of(id, std::int64_t{});
    if (offset < -id || offset >= config.vocabulary - id || ids[id + offset] >= 0) {
      fail(ErrorCode::InvalidInput, checkpoint.name(), ": tensor 'd2t' adds ", offset,
           " to draft id ", id,
           ", which gives a token that is repeated, or is not among the target's ",
           config.vocabulary);
    }
    ids[id + offset] = id;
  }
  return {ids.begin() + tokens.first, ids.begin() + tokens.first + tokens.count};
}

TokenTables::TokenTables(const WeightLoader& loader, const DecoderConfig& config,
                         const TableSources& sources, bool embeds_from_host)
    : embedding_(sources.embedding), head_(sources.head), shortlist_(config.factoring.shortlist) {
  const Checkpoint& checkpoint = loader.checkpoint();
  const int hidden = config.hidden_size;
  const Range held{sources.tokens.first,
                   std::min(sources.tokens.count, config.vocabulary - sources.tokens.first)};
  if (held.count < 1) {
    fail(ErrorCode::InvalidInput, checkpoint.name(), " has ", config.vocabulary,
         " tokens, and so none for a rank whose share starts at ", held.first, "; use fewer ranks");
  }
  const HeadRows rows = find_head_rows(checkpoint, config, sources, held);
  const auto whole = [&](const StoredTable& table, int count) {
    return WeightPart{loader.audit().read(*table.checkpoint, table.name, {count, hidden}),
                      hidden,
                      {0, count},
                      {0, hidden}};
  };
  // A stored table may go unread: as a copy of the other, or of one that the target lends.
  for (const std::string& name : {config.embedding_name(), std::string(kHeadName)})
    loader.audit().excuse(name);
  if (config.draft_vocabulary > 0) loader.audit().excuse("d2t");
  StoredTable head;
  if (head_.empty()) {
    head = config.borrows_head ? in_target(checkpoint, sources.target, true)
                               : own_head(loader, config, held);
  }
  if (embedding_.empty()) {
    const StoredTable table = config.borrows_embedding
                                  ? in_target(checkpoint, sources.target, false)
                                  : own_embedding(checkpoint, config);
    WeightPart part = whole(table, config.vocabulary);
    part.rows = held;
    embedding_ = loader.stack(
        {part}, embeds_from_host && table != head ? MemoryKind::Pinned : MemoryKind::Device);
    if (table == head) head_ = embedding_;
  }
  if (head_.empty()) head_ = loader.pick(whole(head, rows.stored), rows.rows);
  columns_ = loader.upload(rows.columns);

  const int rank = config.factoring.rank_of(kHeadKey);
  if (rank == 0) {
    estimate_ = {.weight = head_,
                 .covariance = show_to_watcher(loader, {kHeadKey, head_, rows.stored})};
    return;
  }
  Matrix left = loader.pick(
      loader.rows_of(concat(kHeadKey, ".left"), rows.stored, rank, {0, rows.stored}), rows.rows);
  estimate_ = {kernels::Weight::factors(
      std::move(left),
      loader.stack({loader.rows_of(concat(kHeadKey, ".right"), rank, hidden, {0, rank})}))};
}

void TokenTables::score(kernels::Pipeline& pipeline, const kernels::Activations& hidden,
                        const Matrix& logits) const {
  Recorder& recorder = pipeline.recorder();
  const ScratchScope scope(recorder.rank());
  const Matrix scores =
      columns_.empty() ? logits : Matrix::scratch(recorder, DType::F32, logits.rows, head_.rows);
  kernels::project_logits(pipeline, estimate_.on(pipeline, "lm_head", hidden), scores);
  if (shortlist_ > 0) {
    pipeline.flush();
    kernels::score_shortlist(recorder, {"shortlist", hidden, head_}, shortlist_, scores);
  }
  if (!columns_.empty()) {
    pipeline.flush();
    kernels::spread_logits(recorder, scores, columns_, logits);
  }
}

Matrix TokenTables::find_winners(kernels::Pipeline& pipeline,
                                 const kernels::Activations& hidden) const {
  if (shortlist_ > 0 || !columns_.empty() ||
      !kernels::can_project_winners(pipeline.rank(), hidden.values.rows, head_.rows)) {
    return {};
  }
  return kernels::project_winners(pipeline, estimate_.on(pipeline, "lm_head", hidden));
}

}  // namespace draftgraph
