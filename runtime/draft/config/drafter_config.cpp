#include "draft/config/drafter_config.hpp"

#include <algorithm>

#include "common/limits.hpp"
#include "draft/config/tap_layers.hpp"
#include "model/checkpoint/foreign_target.hpp"
#include "model/checkpoint/given_config.hpp"
#include "model/checkpoint/key_audit.hpp"
#include "model/layers/token_tables.hpp"

namespace draftgraph {
namespace {

constexpr int kUsualDepth = 4;  // for a method that has none of its own
constexpr const char* kLayersKey = "transformer_layer_config";
constexpr const char* kLookupName = "ngram";

[[noreturn]] void ask_for_target(const Checkpoint& drafter, const char* what) {
  fail(ErrorCode::InvalidInput, "the drafter ", drafter.name(), " takes ", what,
       " from its target, so give it `target`");
}

// The drafts that speculators advises for a round, or zero. Its other advice is on how to verify,
// which here is always exact.
int read_advice(const JsonFile& file) {
  const JsonFile advice = file.object("speculators_config");
  advice.ignore({"verifier"});
  if (advice.has("algorithm") && file.has("speculators_model_type"))
    advice.expect_same("algorithm", {file, "speculators_model_type"});
  const std::string preferred = advice.text("default_proposal_method", "");
  int drafts = 0;
  for (const JsonFile& method : advice.objects("proposal_methods")) {
    method.ignore({"verifier_accept_k", "accept_tolerance"});
    const int tokens = method.integer("speculative_tokens", 1, kMaxRows, 0);
    if (method.text("proposal_type", "?") == preferred || drafts == 0) drafts = tokens;
  }
  return drafts;
}

class Reader {
 public:
  Reader(const Checkpoint& checkpoint, const DrafterOptions& options)
      : checkpoint_(checkpoint),
        options_(options),
        file_(read_config(checkpoint)),
        settings_({file_, file_.object(kLayersKey), file_.object("eagle_config"),
                   file_.object("dflash_config")}),
        advised_drafts_(read_advice(file_)),
        target_(TargetSizes::of(options.target)) {}

  DrafterConfig read() {
    expect_within("draft_tokens", options_.draft_tokens, 0, kMaxDrafts);
    if (const std::optional<Dialect> dialect = dialect_of(file_)) {
      read_tapping_model(*dialect);
    } else if (family_of(file_) != nullptr) {
      read_plain_model();
    } else if (architecture_of(file_) == kLookupArchitecture) {
      if (options_.target == nullptr) ask_for_target(checkpoint_, "its vocabulary");
      start_chain(Method::Lookup, kLookupName);
      config_.spec.vocabulary = target_.vocabulary;
    } else {
      refuse_as_drafter(file_);
    }
    if (!options_.taps.empty() && config_.spec.taps.empty()) {
      fail(ErrorCode::InvalidInput, "the drafter ", checkpoint_.name(),
           " reads only tokens, so it takes no taps");
    }
    config_.spec.spare_positions = std::max(config_.spec.drafts, config_.rows - 1);
    return config_;
  }

 private:
  void expect_same(const char* what, int wanted, int found) const {
    if (wanted == found || wanted == 0 || found == 0) return;
    fail(ErrorCode::InvalidInput, "the drafter ", checkpoint_.name(),
         " was made for another target: it expects ", what, " ", wanted, ", but ",
         options_.target->name(), " has ", found);
  }

  // For a key that says again what is known from another.
  void expect_repeats(const char* key, int known, const char* source) const {
    if (settings_.integer({key}, 1, kMaxHiddenSize, known) == known) return;
    settings_.find({key}).doubt(concat("differs from ", source, ", which ", kUnsupported));
  }

  // What the caller asks for, or else the config's advice as far as `most`, or else `usual`.
  int depth(int usual, int most) const {
    if (options_.draft_tokens > most) {
      fail(ErrorCode::InvalidInput, "the drafter ", checkpoint_.name(), " makes at most ", most,
           " drafts a round, as its block_size says, and not ", options_.draft_tokens);
    }
    if (options_.draft_tokens > 0) return options_.draft_tokens;
    return advised_drafts_ > 0 ? std::min(most, advised_drafts_) : usual;
  }

  void start_chain(Method method, const char* name) {
    config_.method = method;
    config_.spec.method = name;
    config_.spec.reads_tokens = true;
    config_.rows = config_.spec.drafts = depth(kUsualDepth, kMaxDrafts);
  }

  // Models with one tokenizer are padded to different sizes, but not by much.
  void read_plain_model() {
    config_.decoder = read_language_model(checkpoint_);
    start_chain(Method::LanguageModel, "model");
    const int own = config_.decoder.vocabulary;
    config_.spec.vocabulary = options_.target != nullptr ? target_.vocabulary : own;
    if (std::abs(own - config_.spec.vocabulary) > config_.spec.vocabulary / 8) {
      expect_same("a vocabulary size of", own, target_.vocabulary);
    }
  }

  void read_tapping_model(const Dialect& dialect) {
    read_decoder(dialect);
    read_tables(dialect);
    dialect.algorithm == Algorithm::Eagle ? read_eagle() : read_block(dialect);
    DrafterSpec& spec = config_.spec;
    spec.hidden_size = config_.decoder.hidden_size;
    spec.vocabulary = config_.decoder.vocabulary;
    spec.target_layers = settings_.integer({"num_target_layers"}, 1, kMaxLayers, target_.layers);
    const TapLayers taps = read_tap_layers(
        settings_, {dialect, spec.target_layers, config_.decoder.layer_count(), options_.taps});
    spec.taps = taps.outputs;
    spec.taps_source = taps.source;
    if (spec.taps.empty())
      settings_.ignore({"num_aux_layers"});
    else
      expect_repeats("num_aux_layers", static_cast<int>(spec.taps.size()), "the count of taps");

    config_.flips = list_flips(settings_, config_);
    config_.decoder.warnings = audit_keys(file_);
    std::ranges::copy(taps.warnings, std::back_inserter(config_.decoder.warnings));
    expect_same("a hidden size of", spec.hidden_size, target_.hidden);
    expect_same("a vocabulary size of", spec.vocabulary, target_.vocabulary);
    expect_same("a layer count (num_target_layers) of", spec.target_layers, target_.layers);
  }

  void read_decoder(const Dialect& dialect) {
    const char* nested = dialect.layers_key;
    if (nested != nullptr && !file_.has(nested)) file_.refuse(nested, "is missing");
    const JsonFile layers = nested != nullptr ? file_.object(nested) : file_;
    const std::string type =
        layers.text("model_type", dialect.algorithm == Algorithm::Eagle ? "llama" : "qwen3");
    if (type != "llama" && type != "qwen3")
      layers.refuse("model_type", concat("is ", quote_text(type), ", but must be llama or qwen3"));
    DecoderConfig& decoder = config_.decoder;
    decoder = family_named(type)->read(layers);
    // Converters copy the layers' sizes to the top level.
    for (const char* key : {"hidden_size", "intermediate_size", "vocab_size", "num_hidden_layers",
                            "num_attention_heads", "num_key_value_heads", "head_dim", "hidden_act",
                            "max_position_embeddings", "rms_norm_eps"}) {
      if (file_.has(key) && layers.has(key)) file_.expect_same(key, {layers, key});
    }
    const double theta = decoder.layers.front().attention.rope.theta;
    if (settings_.positive_number({"rope_theta"}, theta) != theta) {
      settings_.find({"rope_theta"})
          .doubt(concat("differs from that of the layers, ", theta,
                        "; correct or remove one of them"));
    }
    // The layers' own is a copy of the target's, which speculators does not go by.
    decoder.tied_embeddings = file_.flag("tie_word_embeddings", decoder.tied_embeddings);
    for (LayerSpec& layer : decoder.layers)
      layer.attention.rotates_neighbours = !settings_.flag(kNeoxKeys, true);
    decoder.factoring = Factoring::read(file_, decoder.layer_count());
    if (!checkpoint_.has_tensor("fc.weight") && checkpoint_.has_tensor("model.fc.weight"))
      decoder.tensor_prefix = "model.";
    expect_repeats("target_hidden_size", decoder.hidden_size, "hidden_size");
    expect_repeats("draft_num_hidden_layers", decoder.layer_count(), "num_hidden_layers");
  }

  void read_tables(const Dialect& dialect) {
    DecoderConfig& decoder = config_.decoder;
    const bool maps_ids = checkpoint_.has_tensor("d2t");
    const int usual = maps_ids && dialect.draft_vocabulary > 0
                          ? std::min(dialect.draft_vocabulary, decoder.vocabulary)
                          : decoder.vocabulary;
    const int rows = settings_.integer({"draft_vocab_size"}, 1, decoder.vocabulary, usual);
    if (rows < decoder.vocabulary || maps_ids) decoder.draft_vocabulary = rows;

    const bool is_tied = decoder.tied_embeddings && decoder.draft_vocabulary == 0;
    decoder.borrows_embedding =
        !settings_.flag({"has_embed_tokens"}, checkpoint_.has_tensor(decoder.embedding_name()));
    decoder.borrows_head =
        !settings_.flag({"has_lm_head"}, checkpoint_.has_tensor(kHeadName) ||
                                             (is_tied && !decoder.borrows_embedding));
    // A block drafter's tables are copies of the target's, unless it says that they are its own.
    const bool has_copies = dialect.algorithm != Algorithm::Eagle;
    const bool trains_embedding =
        settings_.flag({"train_embed_tokens", "embed_requires_grad"}, false);
    config_.takes_embedding = decoder.borrows_embedding || (has_copies && !trains_embedding &&
                                                            !settings_.has({"has_embed_tokens"}));
    config_.takes_head = decoder.borrows_head || (has_copies && decoder.draft_vocabulary == 0 &&
                                                  !settings_.has({"has_lm_head"}));
  }

  void read_eagle() {
    start_chain(Method::Eagle, "eagle3");
    DecoderConfig& decoder = config_.decoder;
    if (decoder.layer_count() != 1)
      file_.refuse("num_hidden_layers", "must be 1 in an EAGLE-3 drafter");
    decoder.keeps_states = true;
    if (!checkpoint_.has_tensor(decoder.layer_prefix(0) + "hidden_norm.weight"))
      decoder.names.first_layer = "midlayer.";
    AttentionSpec& attention = decoder.layers.front().attention;
    attention.inputs = 2 * decoder.hidden_size;
    attention.mask.first_key = 1;  // no state comes before position 0
    attention.norms_heads =
        checkpoint_.has_tensor(decoder.layer_prefix(0) + "self_attn.q_norm.weight");
    config_.norms_before_residual = settings_.flag({"norm_before_residual"}, false);
  }

  void read_block(const Dialect& dialect) {
    const bool is_dflash = dialect.algorithm == Algorithm::DFlash;
    config_.block =
        read_block_config(checkpoint_, settings_, dialect, config_.decoder, advised_drafts_);
    config_.rows = config_.block.size;
    const int most = config_.rows - config_.block.first_row;
    config_.spec.drafts = depth(most, most);
    config_.method = Method::Block;
    config_.spec.method = is_dflash ? "dflash" : "dspark";
    config_.is_greedy = is_dflash;  // as its authors' code is
    for (LayerSpec& layer : config_.decoder.layers) {
      layer.attention.norms_heads = true;
      layer.attention.mask.is_causal = config_.block.is_causal;
    }
  }

  const Checkpoint& checkpoint_;
  const DrafterOptions& options_;
  JsonFile file_;
  Settings settings_;
  int advised_drafts_;
  TargetSizes target_;
  DrafterConfig config_;
};

}  // namespace

std::shared_ptr<Checkpoint> open_drafter(const std::filesystem::path& folder) {
  if (folder.native() != kLookupName) return open_checkpoint(folder);
  return config_only(kLookupName, concat(R"({"architectures": [")", kLookupArchitecture, R"("]})"));
}

DrafterConfig outline_drafter(const Checkpoint& checkpoint, const DrafterOptions& options) {
  return Reader(checkpoint, options).read();
}

DrafterConfig read_drafter_config(const Checkpoint& checkpoint, const DrafterOptions& options) {
  DrafterConfig config = outline_drafter(checkpoint, options);
  if (config.spec.taps.empty() && !config.spec.taps_source.empty())
    ask_for_target(checkpoint, "the layer count for its taps");
  return config;
}

}  // namespace draftgraph
