// What is known of the config keys that no reader uses. docs/checkpoints.md explains the kinds.
#pragma once

#include <array>
#include <span>
#include <string_view>

namespace draftgraph {

// A key, and as JSON the value with which it does nothing. None stands for false, zero or empty.
struct Neutral {
  std::string_view key;
  std::string_view value;
};

// clang-format off
inline constexpr auto kUnsupportedFeatures = std::to_array<Neutral>({
    // Stored weights.
    {"quantization_config"}, {"compression_config"}, {"quantization"}, {"pruned_heads"},
    {"transformers_weights", R"("model.safetensors")"},
    // Layers.
    {"num_experts"}, {"num_local_experts"}, {"n_routed_experts"}, {"per_layer_config"},
    {"num_nextn_predict_layers"}, {"add_cross_attention"}, {"is_encoder_decoder"},
    // Attention.
    {"is_causal", "true"}, {"use_swa"}, {"attention_chunk_size"}, {"attn_logit_softcapping"},
    {"attention_sink_bias"}, {"attention_value_scale", "1"}, {"scale_attn_weights", "true"},
    {"scale_attn_by_inverse_layer_idx"},
    // Rotation.
    {"partial_rotary_factor", "1"}, {"is_neox_style", "true"}, {"rope_is_neox_style", "true"},
    {"rope_interleaved"}, {"rope_interleave"}, {"full_attention"}, {"factor", "1"},
    {"extrapolation_factor", "1"}, {"attn_factor", "1"},
    // The two ends.
    {"input_embedding_scale", "1"}, {"output_multiplier", "1"}, {"logit_scale", "1"},
    {"final_logit_softcapping"},
    // Variants of block drafters.
    {"markov_rank"}, {"enable_confidence_head"}, {"projector_type"}, {"shift_label"},
    {"pure_draft_prefix_len"}, {"dspark_fixup_head_type", R"("markov")"},
    // Variants of EAGLE-3.
    {"fc_norm"}, {"norm_before_fc"}, {"norm_output"}, {"use_mtp_layernorm"}, {"bias"},
    {"parallel_drafting"}, {"parallel_draft_step", "1"}, {"use_aux_hidden_state", "true"},
    {"use_input_layernorm_in_first_layer", "true"}, {"use_last_layernorm", "true"},
});

// These three lists choose among tokens, and belong in generation_config.json. Older files have them
// here. The first is applied, and the second is not.
inline constexpr auto kPenaltyKeys = std::to_array<std::string_view>({
    "repetition_penalty", "presence_penalty", "frequency_penalty",
});
inline constexpr auto kUnsupportedGeneration = std::to_array<Neutral>({
    {"encoder_repetition_penalty", "1"}, {"guidance_scale", "1"}, {"num_beams", "1"},
    {"no_repeat_ngram_size"}, {"encoder_no_repeat_ngram_size"}, {"penalty_alpha"}, {"min_length"},
    {"min_new_tokens"}, {"forced_bos_token_id", "null"}, {"forced_eos_token_id", "null"},
    {"sequence_bias"}, {"bad_words_ids"}, {"suppress_tokens"}, {"begin_suppress_tokens"},
    {"stop_strings"}, {"exponential_decay_length_penalty"}, {"watermarking_config"},
    {"token_healing"}, {"dola_layers"}, {"constraints"}, {"force_words_ids"},
    {"forced_decoder_ids"}, {"max_time"},
});
// Nor are these, but they leave greedy text as it is.
inline constexpr auto kUnsupportedSampling = std::to_array<Neutral>({
    {"min_p"}, {"top_h"}, {"typical_p", "1"}, {"epsilon_cutoff"}, {"eta_cutoff"},
});

inline constexpr auto kInertKeys = std::to_array<std::string_view>({
    // What the file is, and how another library should run it.
    "architectures", "model_type", "auto_map", "custom_pipelines", "dtype", "torch_dtype",
    "use_bfloat16", "use_cache", "cache_implementation", "attn_implementation",
    "flex_attention_backend", "reorder_and_upcast_attn", "chunk_size_feed_forward",
    "pretraining_tp", "base_model_tp_plan", "base_model_pp_plan", "base_model_ep_plan",
    "torchscript", "return_dict", "output_attentions", "output_hidden_states", "output_past",
    "keys_to_ignore_at_inference", "has_no_defaults_at_init", "transformers.js_config",
    "is_llama_config", "is_decoder", "tie_encoder_decoder", "tokenizer_class", "processor_class",
    "model_max_length", "n_ctx", "base_model", "target_model", "target_model_type", "modal_type",
    "max_sequence_length", "max_seq_len", "seq_length", "use_flash_attention", "use_flash_attn",
    "bos_token_id", "eos_token_id", "eos_token_ids", "pad_token_id", "mask_token_id",
    // Other tasks' heads.
    "id2label", "label2id", "num_labels", "problem_type", "finetuning_task", "prefix",
    "task_specific_params", "summary_type", "summary_use_proj", "summary_activation",
    "summary_proj_to_labels", "n_special", "predict_special_tokens",
    // Sampling, which only the caller sets.
    "do_sample", "temperature", "top_k", "top_p", "max_length", "max_new_tokens", "early_stopping",
    "length_penalty", "num_beam_groups", "diversity_penalty", "num_return_sequences",
    "output_scores", "return_dict_in_generate", "remove_invalid_values",
    // Training.
    "num_anchors", "max_anchors", "ttt_length", "finetuned", "max_steps", "global_step",
    // Text has one position for all three axes of M-RoPE.
    "use_mrope", "mrope_section", "mrope_interleaved",
    // Drafters copy these from a target with experts. They do nothing without an expert count.
    "decoder_sparse_step", "mlp_only_layers", "moe_intermediate_size", "num_experts_per_tok",
    "norm_topk_prob", "shared_expert_intermediate_size", "output_router_logits",
    // These act only on layers or heads that are refused.
    "next_layer_regular", "parallel_draft_heads_num_layers",
});

// A key with one of these words is inert.
inline constexpr auto kTrainingOnlyWords = std::to_array<std::string_view>({
    "dropout", "pdrop", "loss", "initializer", "optimizer", "checkpointing", "wandb", "unsloth",
});

// So is one with one of these, unless it is a switch or also has a stem from the next list.
inline constexpr auto kBookkeepingWords = std::to_array<std::string_view>({
    "version", "revision", "commit", "git", "sha", "date", "timestamp", "created", "author",
    "license", "comment", "comments", "note", "notes", "remarks", "description", "metadata", "provenance",
    "name", "path", "url", "repo", "producer", "exporter", "exported", "converted", "dataset",
    "train", "trained", "trainer", "training", "epoch", "epochs", "lr", "learning", "warmup", "seed",
});
inline constexpr auto kForwardPassStems = std::to_array<std::string_view>({
    "rope", "rotary", "position", "norm", "scal", "multipl", "attention", "attn", "causal",
    "window", "logit", "mask", "layer", "head", "embed", "hidden", "mlp", "activation", "bias",
    "block", "anchor", "vocab", "weight", "quant", "arch", "markov", "residual", "shift",
    "neox", "interleav", "permut", "qk", "act ", "projector", "conv ", "kernel", "sink", "dflash",
    "dspark", "eagle", "noise",
});

// Inside a record of the training, these suggest that the config itself leaves something out.
inline constexpr auto kTellingKeys = std::to_array<std::string_view>({
    "is_neox_style", "rope_is_neox_style", "is_causal", "sample_from_anchor", "norm_before_residual",
    "target_layer_ids", "aux_hidden_state_layer_ids", "eagle_aux_hidden_state_layer_ids",
    "input_embedding_scale", "output_multiplier", "norm_output",
});
// clang-format on

}  // namespace draftgraph
