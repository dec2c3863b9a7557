#include "bindings/python/drafter_bindings.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "bindings/python/gil.hpp"
#include "bindings/python/messages.hpp"
#include "bindings/python/ordered_rank.hpp"
#include "bindings/python/rank_bindings.hpp"
#include "draft/draft_runner.hpp"
#include "draftgraph/drafter.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/verifier.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

using Shard = std::pair<int, int>;

template <typename Part>
struct OnRank : PrimedPart<OrderedRank, Part> {
  using PrimedPart<OrderedRank, Part>::PrimedPart;

  TensorImport tensors_for(const StreamPair& stream) const {
    return {this->part.rank(), view_of(stream)};
  }

  template <typename Call>
  void record(TensorImport& tensors, const Call& call) {
    const GilRelease released;
    this->rank->enqueue(tensors, [&] {
      Recorder recorder(this->part.rank(), tensors.stream());
      call(recorder);
    });
  }

  void prime_for(const StreamPair& stream) { this->prime(view_of(stream)); }
};

using RankDrafter = OnRank<Drafter>;
using RankVerifier = OnRank<Verifier>;

// Null for an output that is not there.
std::shared_ptr<Matrix> lend(const Matrix& output) {
  return output.empty() ? nullptr : make_shared_without_gil<Matrix>(output);
}

Batch import_batch(TensorImport& tensors, const nb::tuple& batch) {
  return {tensors.column("slots", batch[0]),
          tensors.column("positions", batch[1]),
          tensors.column("anchors", batch[2]),
          tensors.column("temperatures", batch[3]),
          tensors.column("seeds", batch[4]),
          tensors.column("top_k", batch[5]),
          tensors.column("top_p", batch[6]),
          tensors.column("rounds", batch[7]),
          tensors.column("repetition_penalties", batch[8]),
          tensors.column("presence_penalties", batch[9]),
          tensors.column("frequency_penalties", batch[10]),
          tensors.rows("history", batch[11]),
          tensors.column("prompt_lengths", batch[12]),
          tensors.column("min_p", batch[13]),
          tensors.rows("logit_bias", batch[14]),
          tensors.rows("allowed_tokens", batch[15])};
}

// One tensor or a list of them, or nothing for a method that reads none.
std::vector<Matrix> import_taps(TensorImport& tensors, const DrafterSpec& spec, nb::handle taps,
                                int equal_shares = 0) {
  if (spec.taps.empty()) return {};
  if (!nb::isinstance<nb::list>(taps) && !nb::isinstance<nb::tuple>(taps))
    return {tensors.rows("taps", taps, equal_shares)};
  std::vector<Matrix> parts;
  for (const nb::handle one : taps) parts.push_back(tensors.rows("taps", one, equal_shares));
  return parts;
}

void propose(RankDrafter& self, const StreamPair& stream, const nb::tuple& given) {
  TensorImport tensors = self.tensors_for(stream);
  const DrafterSpec& spec = self.part.spec();
  const TargetStep step{import_taps(tensors, spec, given[0]),
                        spec.reads_tokens ? tensors.column("tokens", given[1]) : Matrix{},
                        tensors.column("positions", given[2]),
                        tensors.column("slots", given[3]),
                        tensors.column("offsets", given[4]),
                        tensors.column("rejected", given[6]),
                        tensors.column("sampled", given[7]),
                        tensors.column("anchors", given[5]),
                        tensors.column("temperatures", given[8]),
                        tensors.column("seeds", given[9]),
                        nb::cast<bool>(nb::bool_(given[10]))};
  const GilRelease released;
  self.rank->enqueue(tensors, [&] { self.part.propose(tensors.stream(), step); });
}

std::shared_ptr<RankDrafter> load_drafter(const std::shared_ptr<OrderedRank>& rank,
                                          const Checkpoint& checkpoint, DrafterOptions options,
                                          nb::handle embedding, nb::handle lm_head,
                                          nb::handle logits) {
  TensorImport tensors(*rank->rank(), rank->rank()->stream());
  options.embedding = tensors.rows("embedding", embedding);
  options.lm_head = tensors.rows("lm_head", lm_head);
  options.logits = tensors.written_rows("logits", logits);
  const GilRelease released;
  rank->enqueue(tensors, [] {});
  std::shared_ptr<RankDrafter> drafter;
  rank->collectively(
      [&] { drafter = make_shared_without_gil<RankDrafter>(rank, checkpoint, options); });
  return drafter;
}

void bind_options(nb::module_& module) {
  nb::class_<DrafterSpec>(module, "DrafterSpec")
      .def_ro("method", &DrafterSpec::method)
      .def_ro("reads_tokens", &DrafterSpec::reads_tokens)
      .def_ro("spare_positions", &DrafterSpec::spare_positions)
      .def_ro("hidden_size", &DrafterSpec::hidden_size)
      .def_ro("vocabulary", &DrafterSpec::vocabulary)
      .def_ro("target_layers", &DrafterSpec::target_layers)
      .def_ro("taps", &DrafterSpec::taps)
      .def_ro("taps_source", &DrafterSpec::taps_source)
      .def_ro("drafts", &DrafterSpec::drafts);
  module.def(
      "describe_drafter",
      [](const Checkpoint& checkpoint, const Checkpoint* target, int draft_tokens,
         std::vector<int> taps) {
        return Drafter::describe(
            checkpoint, {.draft_tokens = draft_tokens, .target = target, .taps = std::move(taps)});
      },
      "checkpoint"_a, "target"_a.none(), "draft_tokens"_a, "taps"_a);
  module.def("open_drafter", &open_drafter, "folder"_a, WithoutGil());
  using enum DraftDistribution;
  nb::enum_<DraftDistribution> distributions(module, "DraftDistribution");
  for (const DraftDistribution one : {Dense, Top32, None}) distributions.value(name_of(one), one);
  nb::class_<DrafterOptions>(module, "DrafterOptions")
      .def(
          "__init__",
          [](DrafterOptions* self, DType dtype, int slots, int max_context, int kv_tokens,
             int max_insert_rows, DraftDistribution distribution, int page_tokens, Shard shard,
             bool embedding_offload, bool pin_host_memory, int draft_tokens,
             const Checkpoint* target, std::vector<int> taps, int max_batch, int filler_token) {
            new (self) DrafterOptions{dtype,
                                      slots,
                                      max_context,
                                      kv_tokens,
                                      max_insert_rows,
                                      distribution,
                                      page_tokens,
                                      {},
                                      {},
                                      {shard.first, shard.second},
                                      embedding_offload,
                                      pin_host_memory,
                                      draft_tokens,
                                      target,
                                      std::move(taps),
                                      max_batch,
                                      {},
                                      filler_token};
          },
          "dtype"_a, "slots"_a, "max_context"_a, "kv_tokens"_a, "max_insert_rows"_a,
          "distribution"_a, "page_tokens"_a, "vocabulary_shard"_a, "embedding_offload"_a,
          "pin_host_memory"_a, "draft_tokens"_a, "target"_a.none(), "taps"_a, "max_batch"_a,
          "filler_token"_a);
}

template <typename... Values>
auto slot_call(void (Drafter::*call)(StreamView, Values...)) {
  return [call](RankDrafter& self, const StreamPair& stream, Values... values) {
    TensorImport none = self.tensors_for(stream);
    self.record(none, [&](Recorder&) { std::invoke(call, self.part, none.stream(), values...); });
  };
}

// For the benchmark: the host's milliseconds for the same call from C++.
double time_bare_draft(RankDrafter& self, const StreamPair& stream, const nb::tuple& columns) {
  TensorImport tensors = self.tensors_for(stream);
  const Batch batch = import_batch(tensors, columns);
  std::chrono::duration<double, std::milli> elapsed{};
  self.record(tensors, [&](Recorder& recorder) {
    const auto start = std::chrono::steady_clock::now();
    self.part.draft(recorder, batch);
    elapsed = std::chrono::steady_clock::now() - start;
  });
  return elapsed.count();
}

// Lists are for pages that lie by layer.
void attach_pages(RankDrafter& self, const StreamPair& stream, nb::handle pages, nb::handle tables,
                  nb::handle stamps, int page_tokens) {
  TensorImport tensors = self.tensors_for(stream);
  const bool is_by_layer = nb::isinstance<nb::list>(pages);
  const auto import_each = [](nb::handle given, const auto& import) {
    if (!nb::isinstance<nb::list>(given)) return std::vector{import(given)};
    std::vector<Matrix> matrices;
    for (const nb::handle one : given) matrices.push_back(import(one));
    return matrices;
  };
  int index = 0;
  const auto import_pool = [&](nb::handle one) {
    return is_by_layer ? tensors.written_pages(concat("pages[", index++, "]").c_str(), one)
                       : tensors.written_rows("pages", one);
  };
  const LayerPages given{
      import_each(pages, import_pool),
      import_each(tables, [&](nb::handle one) { return tensors.rows("block_table", one); }),
      tensors.written_column("stamps", stamps), page_tokens};
  if (!is_by_layer && (given.block_tables.size() != 1 || !stamps.is_none())) {
    fail(ErrorCode::InvalidInput,
         "pages that hold all layers take one block_table, and hold their own stamps; "
         "give a list of pages by layer instead");
  }
  if (!is_by_layer && page_tokens != 0)
    fail(ErrorCode::InvalidInput, "page_tokens can change only with a list of pages by layer");
  self.record(tensors, [&](Recorder& recorder) {
    // Work on the pages that this replaces must have ended.
    if (!tensors.is_captured()) self.part.rank().driver()->synchronize(recorder.stream());
    is_by_layer ? self.part.attach_pages(given)
                : self.part.attach_pages(given.layers.front(), given.block_tables.front());
  });
}

void bind_drafter(nb::module_& module) {
  nb::class_<PageLayer>(module, "PageLayer")
      .def_ro("kv_heads", &PageLayer::kv_heads)
      .def_ro("head_size", &PageLayer::head_size)
      .def_ro("window", &PageLayer::window)
      .def_ro("group", &PageLayer::group);
  nb::class_<RankDrafter> drafter(module, "Drafter");
  for (const auto& [name, output] : {std::pair("tokens", &DraftOutputs::tokens),
                                     {"confidences", &DraftOutputs::confidences},
                                     {"probabilities", &DraftOutputs::probabilities},
                                     {"top_ids", &DraftOutputs::top_ids},
                                     {"faults", &DraftOutputs::faults},
                                     {"checked_tokens", &DraftOutputs::checked_tokens}}) {
    drafter.def_prop_ro(name,
                        [output](RankDrafter& self) { return lend(self.part.outputs().*output); });
  }
  drafter
      .def_static("load", &load_drafter, "rank"_a, "checkpoint"_a, "options"_a,
                  "embedding"_a.none(), "lm_head"_a.none(), "logits"_a.none())
      .def_prop_ro(
          "fault_counts",
          [](RankDrafter& self) {
            return lend({self.part.outputs().fault_counts, DType::I32, kDraftFaultKinds, 1, 1});
          })
      .def_prop_ro(
          "status",
          [](RankDrafter& self) { return lend({self.part.outputs().status, DType::I32, 1, 1, 1}); })
      .def_prop_ro("first_token", [](RankDrafter& self) { return self.part.outputs().first_token; })
      .def_prop_ro("transport", [](RankDrafter& self) { return self.part.transport(); })
      .def_prop_ro("warnings", [](RankDrafter& self) { return decoded(self.part.warnings()); })
      .def_prop_ro("page_elements", [](RankDrafter& self) { return self.part.page_elements(); })
      .def(
          "has_room",
          [](RankDrafter& self, int positions) { return self.part.has_room(positions); },
          "positions"_a)
      .def_prop_ro("page_alignment", [](RankDrafter& self) { return self.part.page_alignment(); })
      .def_prop_ro("page_layers", [](RankDrafter& self) { return self.part.page_layers(); })
      .def_prop_ro("is_asleep", [](RankDrafter& self) { return self.part.is_asleep(); })
      .def(
          "sleep", [](RankDrafter& self) { self.part.sleep(); }, WithoutGil())
      .def(
          "wake", [](RankDrafter& self) { self.part.wake(); }, WithoutGil())
      .def("prime", &RankDrafter::prime_for, "stream"_a, WithoutGil())
      .def("add", slot_call(&Drafter::add), "stream"_a, "slot"_a, "positions"_a, "cached"_a)
      .def("truncate", slot_call(&Drafter::truncate), "stream"_a, "slot"_a, "length"_a)
      .def("release", slot_call(&Drafter::release), "stream"_a, "slot"_a)
      .def("attach_pages", &attach_pages, "stream"_a, "pages"_a.none(), "block_table"_a.none(),
           "stamps"_a.none(), "page_tokens"_a)
      .def("propose", &propose, "stream"_a, "step"_a)
      .def(
          "capture_proposals", [](RankDrafter& self) { self.part.capture_proposals(); },
          WithoutGil())
      .def(
          "insert",
          [](RankDrafter& self, const StreamPair& stream, nb::handle taps, const nb::tuple& where) {
            TensorImport tensors = self.tensors_for(stream);
            const TapRows rows{
                tensors.column("slots", where[0]), tensors.column("positions", where[1]),
                tensors.column("counts", where[2]), tensors.column("offsets", where[3]),
                self.part.spec().reads_tokens ? tensors.list("tokens", where[4]) : Matrix{}};
            const int equal_shares = rows.offsets.empty() ? rows.slots.rows : 0;
            const std::vector<Matrix> values =
                import_taps(tensors, self.part.spec(), taps, equal_shares);
            self.record(tensors,
                        [&](Recorder& recorder) { self.part.insert(recorder, values, rows); });
          },
          "stream"_a, "taps"_a.none(), "rows"_a)
      .def(
          "draft",
          [](RankDrafter& self, const StreamPair& stream, const nb::tuple& columns) {
            TensorImport tensors = self.tensors_for(stream);
            const Batch batch = import_batch(tensors, columns);
            self.record(tensors, [&](Recorder& recorder) { self.part.draft(recorder, batch); });
          },
          "stream"_a, "batch"_a)
      .def("time_bare_draft", &time_bare_draft, "stream"_a, "batch"_a);
}

std::shared_ptr<RankVerifier> make_verifier(const std::shared_ptr<OrderedRank>& rank,
                                            int vocabulary, int max_drafts, int max_batch,
                                            Shard shard, bool joint_top_p) {
  const VerifierOptions options{
      vocabulary, max_drafts, max_batch, {shard.first, shard.second}, joint_top_p};
  std::shared_ptr<RankVerifier> verifier;
  rank->collectively([&] { verifier = make_shared_without_gil<RankVerifier>(rank, options); });
  return verifier;
}

void bind_verifier(nb::module_& module) {
  nb::class_<RankVerifier> verifier(module, "Verifier");
  for (const auto& [name, output] : {std::pair("tokens", &VerifierOutputs::tokens),
                                     {"counts", &VerifierOutputs::counts},
                                     {"next_tokens", &VerifierOutputs::next_tokens},
                                     {"faults", &VerifierOutputs::faults},
                                     {"logprobs", &VerifierOutputs::logprobs},
                                     {"logprob_ids", &VerifierOutputs::logprob_ids}}) {
    verifier.def_prop_ro(
        name, [output](RankVerifier& self) { return lend(self.part.outputs().*output); });
  }
  verifier
      .def_static("make", &make_verifier, "rank"_a, "vocabulary"_a, "max_drafts"_a, "max_batch"_a,
                  "vocabulary_shard"_a, "joint_top_p"_a, WithoutGil())
      .def("prime", &RankVerifier::prime_for, "stream"_a, WithoutGil())
      .def(
          "verify",
          [](RankVerifier& self, const StreamPair& stream, const nb::tuple& columns,
             nb::handle target_logits, const nb::tuple& drafts, std::optional<int> logprobs) {
            TensorImport tensors = self.tensors_for(stream);
            const Batch batch = import_batch(tensors, columns);
            const Matrix logits = tensors.rows("logits", target_logits, batch.slots.rows);
            const Matrix tokens = tensors.rows("the drafts' tokens", drafts[0]);
            const Proposal proposal{tokens, tensors.rows("probabilities", drafts[1], tokens.rows),
                                    tensors.rows("top_ids", drafts[2], tokens.rows)};
            self.record(tensors, [&](Recorder& recorder) {
              self.part.verify(recorder, batch, logits, proposal, logprobs);
            });
          },
          "stream"_a, "batch"_a, "logits"_a.none(), "proposal"_a, "logprobs"_a.none());
}

}  // namespace

void bind_drafting(nb::module_& module) {
  bind_options(module);
  bind_drafter(module);
  bind_verifier(module);
}

}  // namespace draftgraph::python
