// The drafter and the verifier.
#include <algorithm>

#include "bindings/c/rank_handle.hpp"
#include "bindings/c/status.hpp"
#include "draftgraph/drafter.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/verifier.hpp"

using namespace draftgraph;
using namespace draftgraph::c;

// NOLINTBEGIN(readability-identifier-naming): the C header names them
struct dg_drafter : PrimedPart<dg_rank, Drafter> {
  using PrimedPart::PrimedPart;
};
struct dg_verifier : PrimedPart<dg_rank, Verifier> {
  using PrimedPart::PrimedPart;
};
// NOLINTEND(readability-identifier-naming)

namespace {

static_assert(DG_PADDING_SLOT == kPaddingSlot);
static_assert(DG_FAULT_SAMPLING == static_cast<int>(DraftFault::Sampling));

DrafterOptions as_options(const dg_drafter_options& given, const Checkpoint* target) {
  const DrafterOptions defaults;
  if (given.tap_count < 0 || given.tap_count > std::ssize(dg_drafter_spec{}.taps))
    fail(ErrorCode::InvalidInput, "tap_count is ", given.tap_count, ", but must be from 0 to 63");
  const std::int32_t* const taps = given.tap_count > 0 ? &required("taps", given.taps) : nullptr;
  return {as_dtype("options", given.dtype),
          given.slots != 0 ? given.slots : defaults.slots,
          given.max_context != 0 ? given.max_context : defaults.max_context,
          given.kv_tokens,
          given.max_insert_rows != 0 ? given.max_insert_rows : defaults.max_insert_rows,
          as_enum("distribution", given.distribution, DraftDistribution::None),
          given.page_tokens,
          as_matrix("embedding", given.embedding),
          as_matrix("lm_head", given.lm_head),
          {given.shard_first_token, given.shard_tokens},
          defaults.embedding_offload,
          defaults.pin_host_memory,
          as_int("draft_tokens", given.draft_tokens),
          target,
          {taps, taps + given.tap_count},
          as_int("max_batch", given.max_batch),
          as_matrix("logits", given.logits),
          given.has_filler_token != 0 ? given.filler_token : defaults.filler_token};
}

VerifierOptions as_options(const dg_verifier_options& given) {
  return {as_int("vocabulary", given.vocabulary),
          given.max_drafts,
          given.max_batch != 0 ? given.max_batch : VerifierOptions().max_batch,
          {given.shard_first_token, given.shard_tokens},
          given.joint_top_p != 0};
}

Batch as_batch(const dg_batch* theirs) {
  const dg_batch batch = read_sized("batch", &required("batch", theirs));
  return {as_matrix("slots", batch.slots),
          as_matrix("positions", batch.positions),
          as_matrix("anchors", batch.anchors),
          as_matrix("temperatures", batch.temperatures),
          as_matrix("seeds", batch.seeds),
          as_matrix("top_k", batch.top_k),
          as_matrix("top_p", batch.top_p),
          as_matrix("rounds", batch.rounds),
          as_matrix("repetition_penalties", batch.repetition_penalties),
          as_matrix("presence_penalties", batch.presence_penalties),
          as_matrix("frequency_penalties", batch.frequency_penalties),
          as_matrix("history", batch.history),
          as_matrix("prompt_lengths", batch.prompt_lengths),
          as_matrix("min_p", batch.min_p),
          as_matrix("logit_bias", batch.logit_bias),
          as_matrix("allowed_tokens", batch.allowed_tokens)};
}

std::vector<Matrix> as_matrices(std::string_view name, const dg_matrix* first, std::int64_t count) {
  constexpr std::int64_t kMost = 1 << 16;
  if (count < 1 || count > kMost)
    fail(ErrorCode::InvalidInput, "the count of ", name, " is ", count, ", but must be from 1 to ",
         kMost);
  std::vector<Matrix> matrices;
  for (const dg_matrix& matrix : std::span(&required(name, first), count))
    matrices.push_back(as_matrix(name, matrix));
  return matrices;
}

// Calls use(checkpoint, options).
template <typename Use>
auto with_drafter(const char* folder, const dg_drafter_options* options, const Use& use) {
  const char* const name = &required("folder", folder);
  const dg_drafter_options given = read_sized("options", options);
  const std::shared_ptr<Checkpoint> drafter =
      given.random_weights != 0 ? with_random_weights(open_config(name)) : open_drafter(name);
  const auto target = given.target != nullptr ? open_config(given.target) : nullptr;
  return use(*drafter, as_options(given, target.get()));
}

// Runs `call` with the part and a recorder of `stream`.
template <typename Handle, typename Call>
dg_status record(std::string_view name, Handle* handle, void* stream, const Call& call) {
  return status_of([&] {
    auto& part = required(name, handle).part;
    Recorder recorder(part.rank(), handle->rank->view(stream));
    call(part, recorder);
  });
}

}  // namespace

dg_status dg_drafter_describe(const char* folder, const dg_drafter_options* options,
                              dg_drafter_spec* spec) {
  return status_of([&] {
    const DrafterSpec found = with_drafter(folder, options, Drafter::describe);
    dg_drafter_spec ours{0,
                         found.hidden_size,
                         found.vocabulary,
                         found.target_layers,
                         found.drafts,
                         static_cast<int>(found.taps.size())};
    if (found.taps.size() > std::size(ours.taps)) {
      fail(ErrorCode::InvalidInput, "the drafter has more taps than dg_drafter_spec holds");
    }
    ours.reads_tokens = found.reads_tokens ? 1 : 0;
    ours.spare_positions = found.spare_positions;
    found.method.copy(ours.method, std::size(ours.method) - 1);
    found.taps_source.copy(ours.taps_source, std::size(ours.taps_source) - 1);
    std::ranges::copy(found.taps, ours.taps);
    write_sized("spec", spec, ours);
  });
}

dg_status dg_drafter_create(dg_rank* rank, const char* folder, const dg_drafter_options* options,
                            dg_drafter** drafter) {
  return status_of([&] {
    std::unique_ptr<dg_drafter> made;
    required("drafter", drafter) = nullptr;
    required("rank", rank).collectively([&] {
      made = with_drafter(folder, options, [&](const auto&... arguments) {
        return std::make_unique<dg_drafter>(rank->shared_from_this(), arguments...);
      });
    });
    *drafter = made.release();
  });
}

void dg_drafter_destroy(dg_drafter* drafter) { delete drafter; }

dg_status dg_drafter_get_outputs(const dg_drafter* drafter, dg_draft_outputs* outputs) {
  return status_of([&] {
    const DraftOutputs& ours = required("drafter", drafter).part.outputs();
    write_sized("outputs", outputs,
                {0, view_of(ours.tokens), view_of(ours.confidences), view_of(ours.probabilities),
                 view_of(ours.top_ids), view_of(ours.faults), ours.first_token,
                 ours.status.data<std::uint32_t>(), view_of(ours.checked_tokens),
                 ours.fault_counts.data<std::uint32_t>()});
  });
}

const char* dg_drafter_warning(const dg_drafter* drafter, size_t index) {
  if (drafter == nullptr || index >= drafter->part.warnings().size()) return nullptr;
  return drafter->part.warnings()[index].c_str();
}

dg_status dg_drafter_prime(dg_drafter* drafter, void* stream) {
  return status_of([&] { required("drafter", drafter).prime(drafter->rank->view(stream)); });
}

dg_status dg_drafter_page_elements(const dg_drafter* drafter, int32_t* elements) {
  return status_of(
      [&] { required("elements", elements) = required("drafter", drafter).part.page_elements(); });
}

dg_status dg_drafter_page_alignment(const dg_drafter* drafter, int32_t* elements) {
  return status_of(
      [&] { required("elements", elements) = required("drafter", drafter).part.page_alignment(); });
}

dg_status dg_drafter_attach_pages(dg_drafter* drafter, const dg_matrix* pages,
                                  const dg_matrix* block_table) {
  return status_of([&] {
    required("drafter", drafter)
        .part.attach_pages(as_matrix("pages", required("pages", pages)),
                           as_matrix("block_table", required("block_table", block_table)));
  });
}

dg_status dg_drafter_page_layer_count(const dg_drafter* drafter, int32_t* count) {
  return status_of([&] {
    required("count", count) =
        static_cast<int32_t>(required("drafter", drafter).part.page_layers().size());
  });
}

dg_status dg_drafter_page_layer(const dg_drafter* drafter, int32_t index, dg_page_layer* layer) {
  return status_of([&] {
    const std::vector<PageLayer> layers = required("drafter", drafter).part.page_layers();
    if (index < 0 || index >= std::ssize(layers))
      fail(ErrorCode::InvalidInput, "there is no layer ", index, "; the count is ", layers.size());
    const PageLayer& ours = layers[index];
    write_sized("layer", layer, {0, ours.kv_heads, ours.head_size, ours.window, ours.group});
  });
}

dg_status dg_drafter_attach_layer_pages(dg_drafter* drafter, const dg_layer_pages* pages) {
  return status_of([&] {
    const dg_layer_pages given = read_sized("pages", &required("pages", pages));
    required("drafter", drafter)
        .part.attach_pages({as_matrices("layers", given.layers, given.layer_count),
                            as_matrices("block_tables", given.block_tables, given.table_count),
                            as_matrix("stamps", given.stamps),
                            as_int("page_tokens", given.page_tokens)});
  });
}

int dg_drafter_is_asleep(const dg_drafter* drafter) {
  return drafter != nullptr && drafter->part.is_asleep() ? 1 : 0;
}

dg_status dg_drafter_sleep(dg_drafter* drafter) {
  return status_of(
      [&] { required("drafter", drafter).rank->collectively([&] { drafter->part.sleep(); }); });
}

dg_status dg_drafter_wake(dg_drafter* drafter) {
  return status_of(
      [&] { required("drafter", drafter).rank->collectively([&] { drafter->part.wake(); }); });
}

int dg_drafter_has_room(const dg_drafter* drafter, int32_t positions) {
  return drafter != nullptr && drafter->part.has_room(positions) ? 1 : 0;
}

dg_status dg_drafter_add(dg_drafter* drafter, void* stream, int32_t slot, int32_t positions,
                         int32_t cached) {
  return record("drafter", drafter, stream, [&](Drafter& part, Recorder& recorder) {
    part.add(recorder.stream(), slot, positions, cached);
  });
}

dg_status dg_drafter_truncate(dg_drafter* drafter, void* stream, int32_t slot, int32_t length) {
  return record("drafter", drafter, stream, [&](Drafter& part, Recorder& recorder) {
    part.truncate(recorder.stream(), slot, length);
  });
}

dg_status dg_drafter_release(dg_drafter* drafter, void* stream, int32_t slot) {
  return record("drafter", drafter, stream,
                [&](Drafter& part, Recorder& recorder) { part.release(recorder.stream(), slot); });
}

dg_status dg_drafter_insert(dg_drafter* drafter, void* stream, const dg_matrix* taps,
                            const dg_tap_rows* rows) {
  return record("drafter", drafter, stream, [&](Drafter& part, Recorder& recorder) {
    const dg_tap_rows where = read_sized("rows", &required("rows", rows));
    part.insert(recorder,
                taps == nullptr && part.spec().taps.empty()
                    ? Matrix{}
                    : as_matrix("taps", required("taps", taps)),
                {as_matrix("slots", where.slots), as_matrix("positions", where.positions),
                 as_matrix("counts", where.counts), as_matrix("offsets", where.offsets),
                 as_matrix("tokens", where.tokens)});
  });
}

dg_status dg_drafter_draft(dg_drafter* drafter, void* stream, const dg_batch* batch) {
  return record("drafter", drafter, stream,
                [&](Drafter& part, Recorder& recorder) { part.draft(recorder, as_batch(batch)); });
}

dg_status dg_drafter_propose(dg_drafter* drafter, void* stream, const dg_target_step* step) {
  return status_of([&] {
    const dg_target_step given = read_sized("step", &required("step", step));
    Drafter& part = required("drafter", drafter).part;
    part.propose(
        drafter->rank->view(stream),
        {part.spec().taps.empty() ? std::vector<Matrix>()
                                  : as_matrices("taps", given.taps, given.tap_count),
         as_matrix("tokens", given.tokens), as_matrix("positions", given.positions),
         as_matrix("slots", given.slots), as_matrix("offsets", given.offsets),
         as_matrix("rejected", given.rejected), as_matrix("sampled", given.sampled),
         as_matrix("anchors", given.anchors), as_matrix("temperatures", given.temperatures),
         as_matrix("seeds", given.seeds), given.is_decode != 0});
  });
}

dg_status dg_drafter_capture_proposals(dg_drafter* drafter) {
  return status_of([&] {
    required("drafter", drafter).rank->collectively([&] { drafter->part.capture_proposals(); });
  });
}

dg_status dg_verifier_create(dg_rank* rank, const dg_verifier_options* options,
                             dg_verifier** verifier) {
  return status_of([&] {
    std::unique_ptr<dg_verifier> made;
    required("verifier", verifier) = nullptr;
    required("rank", rank).collectively([&] {
      made = std::make_unique<dg_verifier>(rank->shared_from_this(),
                                           as_options(read_sized("options", options)));
    });
    *verifier = made.release();
  });
}

void dg_verifier_destroy(dg_verifier* verifier) { delete verifier; }

dg_status dg_verifier_get_outputs(const dg_verifier* verifier, dg_verifier_outputs* outputs) {
  return status_of([&] {
    const VerifierOutputs& ours = required("verifier", verifier).part.outputs();
    write_sized("outputs", outputs,
                {0, view_of(ours.tokens), view_of(ours.counts), view_of(ours.next_tokens),
                 view_of(ours.faults), view_of(ours.logprobs), view_of(ours.logprob_ids)});
  });
}

dg_status dg_verifier_prime(dg_verifier* verifier, void* stream) {
  return status_of([&] { required("verifier", verifier).prime(verifier->rank->view(stream)); });
}

dg_status dg_verifier_verify(dg_verifier* verifier, void* stream, const dg_batch* batch,
                             const dg_matrix* logits, const dg_proposal* proposal) {
  return record("verifier", verifier, stream, [&](Verifier& part, Recorder& recorder) {
    const dg_batch given = read_sized("batch", &required("batch", batch));
    const dg_proposal drafts = read_sized("proposal", proposal);
    part.verify(
        recorder, as_batch(batch), as_matrix("logits", required("logits", logits)),
        {as_matrix("the drafts' tokens", drafts.tokens),
         as_matrix("probabilities", drafts.probabilities), as_matrix("top_ids", drafts.top_ids)},
        given.logprobs != 0 ? std::optional(given.top_logprobs) : std::nullopt);
  });
}
