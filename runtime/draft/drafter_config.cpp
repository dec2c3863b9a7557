#include "draft/drafter_config.hpp"

#include <algorithm>
#include <set>

#include "draftgraph/internal/fail.hpp"
#include "model/limits.hpp"
#include "model/token_tables.hpp"
#include "ops/select.hpp"

namespace draftgraph {
namespace {

constexpr int kUsualDepth = 4;  // for a method that has none of its own
constexpr int kMaxTaps = 63;

enum class Algorithm : std::uint8_t { DSpark, DFlash, Eagle };

// The few sizes that a drafter needs of a target, which may be of any architecture. Zero is
// unknown.
struct TargetSizes {
  int hidden = 0;
  int vocabulary = 0;
  int layers = 0;

  static TargetSizes of(const Checkpoint* target) {
    if (target == nullptr) return {};
    const JsonFile whole = JsonFile::read(*target, "config.json");
    const JsonFile file = whole.has("text_config") ? whole.object("text_config") : whole;
    const auto size = [&](const char* key, const char* older_key, int most) {
      return file.integer(key, 1, most, file.integer(older_key, 1, most, 0));
    };
    return {size("hidden_size", "n_embd", kMaxHiddenSize),
            file.integer("vocab_size", 1, kMaxVocabulary),
            size("num_hidden_layers", "n_layer", kMaxLayers)};
  }
};

std::optional<Algorithm> algorithm_of(const JsonFile& file) {
  using enum Algorithm;
  static const std::map<std::string, Algorithm> kSpeculators{
      {"dspark", DSpark}, {"dflash", DFlash}, {"eagle3", Eagle}};
  static const std::map<std::string, Algorithm> kArchitectures{{"Qwen3DSparkModel", DSpark},
                                                               {"DFlashDraftModel", DFlash},
                                                               {"LlamaForCausalLMEagle3", Eagle},
                                                               {"Eagle3LlamaForCausalLM", Eagle}};
  if (file.has("speculators_model_type")) {
    const std::string type = file.text("speculators_model_type");
    if (kSpeculators.contains(type)) return kSpeculators.at(type);
    file.refuse("speculators_model_type",
                concat("is '", type, "', but must be dspark, dflash or eagle3"));
  }
  const std::string name = architecture_of(file);
  if (kArchitectures.contains(name)) return kArchitectures.at(name);
  if (name == "LlamaForCausalLM" && file.has("draft_vocab_size")) return Eagle;
  return {};
}

[[noreturn]] void ask_for_target(const Checkpoint& drafter, const char* what) {
  fail(ErrorCode::InvalidInput, "the drafter ", drafter.name(), " takes ", what,
       " from its target, so give it `target`");
}

class Reader {
 public:
  Reader(const Checkpoint& checkpoint, const DrafterOptions& options)
      : checkpoint_(checkpoint),
        options_(options),
        file_(JsonFile::read(checkpoint, "config.json")),
        is_speculators_(file_.has("speculators_model_type")),
        target_(TargetSizes::of(options.target)) {}

  DrafterConfig read() {
    expect_within("draft_tokens", options_.draft_tokens, 0, kMaxDrafts);
    if (const std::optional<Algorithm> algorithm = algorithm_of(file_)) {
      read_decoder(*algorithm);
      *algorithm == Algorithm::Eagle ? read_eagle() : read_block(*algorithm == Algorithm::DFlash);
      expect_same("a hidden size of", config_.spec.hidden_size, target_.hidden);
      expect_same("a vocabulary size of", config_.spec.vocabulary, target_.vocabulary);
      expect_same("a layer count (num_target_layers) of", config_.spec.target_layers,
                  target_.layers);
    } else if (family_of(file_)) {
      read_plain_model();
    } else if (architecture_of(file_) == kLookupArchitecture) {
      if (options_.target == nullptr) ask_for_target(checkpoint_, "its vocabulary");
      start_chain(Method::Lookup, "ngram");
      config_.spec.vocabulary = target_.vocabulary;
    } else {
      file_.refuse("architectures",
                   concat("is ", architecture_of(file_), ", but a drafter must be ", kDrafterNames,
                          ", ", kFamilyNames));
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

  // What the caller asks for, or else the config's advice as far as `most`, or else `usual`.
  int depth(int usual, int most) const {
    if (options_.draft_tokens > most) {
      fail(ErrorCode::InvalidInput, "the drafter ", checkpoint_.name(), " makes at most ", most,
           " drafts a round, as its block_size says, and not ", options_.draft_tokens);
    }
    if (options_.draft_tokens > 0) return options_.draft_tokens;
    const std::vector<JsonFile> advice =
        file_.object("speculators_config").objects("proposal_methods");
    return advice.empty()
               ? usual
               : std::min(most, advice.front().integer("speculative_tokens", 1, kMaxRows, usual));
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

  void read_decoder(Algorithm algorithm) {
    refuse_unsupported(file_);
    if (is_speculators_ && !file_.has("transformer_layer_config"))
      file_.refuse("transformer_layer_config", "is missing");
    const JsonFile layers = is_speculators_ ? file_.object("transformer_layer_config") : file_;
    const std::string type =
        layers.text("model_type", algorithm == Algorithm::Eagle ? "llama" : "qwen3");
    if (type != "llama" && type != "qwen3")
      layers.refuse("model_type", concat("is '", type, "', but must be llama or qwen3"));
    DecoderConfig& decoder = config_.decoder;
    decoder = read_decoder_config(layers, type == "llama" ? Family::Llama : Family::Qwen3);
    decoder.factoring = Factoring::read(file_);
    if (!checkpoint_.has_tensor("fc.weight") && checkpoint_.has_tensor("model.fc.weight"))
      decoder.tensor_prefix = "model.";
    if (file_.integer("target_hidden_size", 1, kMaxHiddenSize, decoder.hidden_size) !=
        decoder.hidden_size) {
      file_.refuse("target_hidden_size", concat("differs from hidden_size, which ", kUnsupported));
    }
    const int draft_vocabulary =
        file_.integer("draft_vocab_size", 1, decoder.vocabulary, decoder.vocabulary);
    if (draft_vocabulary < decoder.vocabulary || checkpoint_.has_tensor("d2t"))
      decoder.draft_vocabulary = draft_vocabulary;
    const bool has_head = checkpoint_.has_tensor(kHeadName);
    const bool is_tied = decoder.tied_embeddings && decoder.draft_vocabulary == 0;
    decoder.borrows_embedding = !checkpoint_.has_tensor(decoder.embedding_name());
    decoder.borrows_head = !has_head && (decoder.borrows_embedding || !is_tied);
    config_.takes_embedding = decoder.borrows_embedding;
    config_.takes_head = decoder.borrows_head;
    config_.spec.hidden_size = decoder.hidden_size;
    config_.spec.vocabulary = decoder.vocabulary;
    config_.spec.target_layers = file_.integer("num_target_layers", 1, kMaxLayers, target_.layers);
  }

  // `first` is the number that `key` gives the embedding.
  void read_taps(const JsonFile& place, const std::string& key, int first) {
    const int layers = config_.spec.target_layers > 0 ? config_.spec.target_layers : kMaxLayers;
    const std::vector<std::int64_t> ids = place.integers(key, first, first + layers);
    if (ids.empty() || ids.size() > kMaxTaps)
      place.refuse(key, concat("must list 1 to ", kMaxTaps, " layers"));
    for (const std::int64_t id : ids) config_.spec.taps.push_back(static_cast<int>(id) - first - 1);
  }

  void read_eagle() {
    start_chain(Method::Eagle, "eagle3");
    const JsonFile eagle = file_.object("eagle_config");
    for (const JsonFile& place : {file_, eagle}) {
      place.refuse_if_set({"fc_norm", "norm_before_fc", "norm_output", "parallel_drafting"});
      for (const char* key :
           {"use_aux_hidden_state", "use_input_layernorm_in_first_layer", "use_last_layernorm"}) {
        if (!place.flag(key, true)) place.refuse(key, "must be true");
      }
    }
    DecoderConfig& decoder = config_.decoder;
    if (decoder.layers != 1) file_.refuse("num_hidden_layers", "must be 1 in an EAGLE-3 drafter");
    decoder.reads_states = true;
    decoder.has_midlayer = !checkpoint_.has_tensor(decoder.layer_prefix(0) + "hidden_norm.weight");
    decoder.normed_heads =
        checkpoint_.has_tensor(decoder.layer_prefix(0) + "self_attn.q_norm.weight");
    config_.norms_before_residual = file_.flag("norm_before_residual", false);

    constexpr const char* kIds = "eagle_aux_hidden_state_layer_ids";
    if (eagle.is_set(kIds)) return read_taps(eagle, kIds, -1);
    for (const char* key : {kIds, "aux_hidden_state_layer_ids"}) {
      if (file_.is_set(key)) return read_taps(file_, key, 0);
    }
    if (file_.is_set("target_layer_ids")) return read_taps(file_, "target_layer_ids", -1);
    const int layers = config_.spec.target_layers;
    if (layers == 0) return;
    if (layers < 3)
      file_.refuse(kIds, "is missing, and the default needs a target of 3 layers or more");
    config_.spec.taps = {1, layers / 2 - 1, layers - 4};  // the inputs of 2, L / 2 and L - 3
  }

  void read_block(bool is_dflash) {
    const JsonFile dflash = file_.object("dflash_config");
    // Every variant of DFlash announces itself there.
    const std::set<std::string> known{"block_size", "mask_token_id", "target_layer_ids"};
    for (const std::string& key : dflash.keys()) {
      if (!known.contains(key)) dflash.refuse_if_set({key.c_str()});
    }
    const auto holder = [&](const char* key) -> const JsonFile& {
      return dflash.has(key) ? dflash : file_;
    };
    if (is_speculators_) {
      read_taps(file_, "aux_hidden_state_layer_ids", 0);
    } else {
      read_taps(holder("target_layer_ids"), "target_layer_ids", -1);
    }
    BlockConfig& block = config_.block;
    block.first_row = file_.flag("sample_from_anchor", !is_dflash) ? 0 : 1;
    block.mask_token =
        holder("mask_token_id").integer("mask_token_id", 0, config_.spec.vocabulary - 1);
    config_.rows = holder("block_size").integer("block_size", 1 + block.first_row, kMaxDrafts);
    config_.spec.drafts = depth(config_.rows - block.first_row, config_.rows - block.first_row);
    config_.method = Method::Block;
    config_.spec.method = is_dflash ? "dflash" : "dspark";
    config_.is_greedy = is_dflash;  // as its authors' code is
    config_.decoder.normed_heads = true;
    config_.takes_embedding = true;
    config_.takes_head |= config_.decoder.draft_vocabulary == 0;
    if (is_dflash) return file_.refuse_if_set({"markov_rank", "enable_confidence_head"});
    read_heads();
  }

  void read_heads() {
    static const std::map<std::string, MarkovKind> kKinds{{"vanilla", MarkovKind::Plain},
                                                          {"gated", MarkovKind::Gated},
                                                          {"rnn", MarkovKind::Recurrent}};
    BlockConfig& block = config_.block;
    block.markov_rank = file_.integer("markov_rank", 0, kernels::kMaxMarkovRank);
    const std::string kind =
        block.markov_rank > 0 ? file_.text("markov_head_type", "vanilla") : "vanilla";
    if (!kKinds.contains(kind))
      file_.refuse("markov_head_type",
                   concat("is '", kind, "', but must be vanilla, gated or rnn"));
    block.markov_kind = kKinds.at(kind);
    block.has_confidence = file_.flag(
        "enable_confidence_head",
        checkpoint_.has_tensor(config_.decoder.tensor_prefix + "confidence_head.proj.weight"));
    block.confidence_reads_markov = file_.flag("confidence_head_with_markov", true);
  }

  const Checkpoint& checkpoint_;
  const DrafterOptions& options_;
  JsonFile file_;
  bool is_speculators_;
  TargetSizes target_;
  DrafterConfig config_;
};

}  // namespace

bool is_drafter_only(const JsonFile& config) {
  return algorithm_of(config).has_value() || architecture_of(config) == kLookupArchitecture;
}

DrafterConfig outline_drafter(const Checkpoint& checkpoint, const DrafterOptions& options) {
  return Reader(checkpoint, options).read();
}

DrafterConfig read_drafter_config(const Checkpoint& checkpoint, const DrafterOptions& options) {
  DrafterConfig config = outline_drafter(checkpoint, options);
  if (config.method == Method::Eagle && config.spec.taps.empty())
    ask_for_target(checkpoint, "the layer count for its taps");
  return config;
}

}  // namespace draftgraph
