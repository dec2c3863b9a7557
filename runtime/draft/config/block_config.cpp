#include "draft/config/block_config.hpp"

#include <algorithm>

#include "common/limits.hpp"
#include "draft/config/conventions.hpp"
#include "sampling/select.hpp"

namespace draftgraph {
namespace {

void expect_one_of(const JsonKey& key, const std::vector<std::string>& supported) {
  const std::string value = key.place.text(key.name, supported.front());
  if (std::ranges::count(supported, value) == 0)
    key.doubt(concat("is ", quote_text(value), ", which ", kUnsupported));
}

// Whether the anchor's own row makes a draft, if the config says. One key says the opposite.
std::optional<bool> stated_anchor_row(const Settings& settings) {
  const JsonKey samples = settings.find({"sample_from_anchor"});
  const JsonKey bonus = settings.find({"dspark_bonus_anchor"});
  if (!samples.exists() && !bonus.exists()) return {};
  const bool drafts = samples.place.flag(samples.name, !bonus.place.flag(bonus.name, false));
  if (bonus.place.flag(bonus.name, !drafts) == drafts)
    bonus.doubt(concat("must be the opposite of '", samples.path(), "'; remove one of them"));
  return drafts;
}

void read_rows(BlockConfig& block, const Settings& settings, const Dialect& dialect, int advised) {
  const std::optional<bool> stated = stated_anchor_row(settings);
  block.first_row = stated.value_or(dialect.sample_from_anchor) ? 0 : 1;
  block.size =
      settings.integer({"block_size"}, 1 + block.first_row, kMaxDrafts, dialect.block_size);
  if (stated || block.first_row == 0 || advised < block.size) return;
  settings.find({"sample_from_anchor"})
      .doubt(concat("is missing, so a block of ", block.size, " makes ", block.size - 1,
                    " drafts, but speculative_tokens advises ", advised,
                    "; set it to true if the anchor's row was trained to draft, or else false"));
  if (dialect.algorithm == Algorithm::DSpark) block.first_row = 0;  // as it was when compressed
}

void read_heads(BlockConfig& block, const Settings& settings, const Dialect& dialect,
                bool stores_confidence_head) {
  static const std::map<std::string, MarkovKind> kKinds{
      {"vanilla", MarkovKind::Plain}, {"gated", MarkovKind::Gated}, {"rnn", MarkovKind::Recurrent}};
  expect_one_of(settings.find({"projector_type"}), {"dspark"});
  block.markov_rank = settings.integer({"markov_rank", "dspark_markov_rank"}, 0,
                                       kernels::kMaxMarkovRank, dialect.markov_rank);
  if (block.markov_rank > 0) {
    const std::string kind = settings.text({"markov_head_type"}, "vanilla");
    if (!kKinds.contains(kind)) {
      settings.find({"markov_head_type"})
          .refuse(concat("is ", quote_text(kind), ", but must be vanilla, gated or rnn"));
    }
    block.markov_kind = kKinds.at(kind);
  }
  // Each trainer has its own default, and stores the head exactly when that turns it on.
  block.has_confidence = settings.flag({"enable_confidence_head"}, stores_confidence_head);
  block.confidence_reads_markov =
      settings.flag({"confidence_head_with_markov"}, dialect.confidence_head_with_markov);
}

}  // namespace

BlockConfig read_block_config(const Checkpoint& checkpoint, const Settings& settings,
                              const Dialect& dialect, const DecoderConfig& decoder,
                              int advised_drafts) {
  // These act only with a head that is read below, or in sliding layers, which are refused.
  settings.ignore({"markov_head_type", "confidence_head_with_markov", "confidence_head_alpha",
                   "swa_window_size", "sliding_window_non_causal"});
  expect_one_of(settings.find({"attention_mode"}), {"gqa", "mha"});
  BlockConfig block;
  read_rows(block, settings, dialect, advised_drafts);
  block.mask_token = settings.integer({"mask_token_id", "dspark_noise_token_id", "pard_token"}, 0,
                                      decoder.vocabulary - 1);
  const JsonKey causal = settings.find(kCausalKeys);
  block.is_causal = causal.place.flag(causal.name, false);
  if (dialect.check_block != nullptr) dialect.check_block(settings, causal);
  if (dialect.algorithm == Algorithm::DSpark) {
    read_heads(block, settings, dialect,
               checkpoint.has_tensor(decoder.tensor_prefix + "confidence_head.proj.weight"));
  }
  return block;
}

}  // namespace draftgraph
