#include "model/decoder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "draftgraph/error.hpp"

namespace draftgraph {
namespace {

constexpr const char* kHeadName = "lm_head.weight";

// A tied model may store its one matrix under either name.
std::string embedding_name(const Checkpoint& checkpoint, const DecoderConfig& config) {
  const std::string name = config.tensor_prefix + "embed_tokens.weight";
  const bool stored_as_head =
      config.tied_embeddings && !checkpoint.has_tensor(name) && checkpoint.has_tensor(kHeadName);
  return stored_as_head ? kHeadName : name;
}

DecoderShard find_shard(const WeightLoader& loader, const DecoderConfig& config, Range tokens) {
  DecoderShard shard =
      shard_decoder(config, loader.shard().index, loader.shard().count, loader.checkpoint().name());
  if (tokens.count > 0) shard.vocabulary = tokens;
  return shard;
}

// In fp32 throughout, as transformers computes them.
std::vector<float> rope_frequencies(const DecoderConfig& config) {
  std::vector<float> frequencies(config.head_size / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(config.head_size);
    frequencies[i] = 1 / std::pow(static_cast<float>(config.rope_theta), exponent);
  }
  return frequencies;
}

}  // namespace

Decoder::Decoder(const WeightLoader& loader, const DecoderConfig& config,
                 const KvCapacity& capacity, int max_rows, const LentVocabulary& lent,
                 const DecoderMemory& memory)
    : config_(config),
      shard_(find_shard(loader, config, lent.tokens)),
      space_(loader.space()),
      fuses_layers_(memory.fuses_layers && !memory.streams_layers),
      shares_table_(lent.head.empty() && is_tied(loader)),
      offload_(memory.streams_layers ? std::make_unique<LayerOffload>(loader.rank(), space_)
                                     : nullptr),
      embedding_(lent.embedding.empty()
                     ? load_vocabulary(loader, embedding_name(loader.checkpoint(), config),
                                       memory.embeds_from_host && !shares_table_
                                           ? MemoryKind::Pinned
                                           : MemoryKind::Device)
                     : lent.embedding),
      layers_(load_layers(loader)),
      final_norm_(
          loader.norm(config.tensor_prefix + "norm.weight", config.hidden_size, config.epsilon)),
      head_(shares_table_       ? embedding_
            : lent.head.empty() ? load_vocabulary(loader, kHeadName)
                                : lent.head),
      frequencies_(loader.upload(rope_frequencies(config))),
      kv_(loader.rank(), memory.kv_space.value_or(space_), loader.dtype(),
          {config.layers, shard_.kv_heads.count, config.head_size}, capacity),
      workspace_(loader.rank(), max_rows, config.hidden_size) {}

std::string Decoder::tensor_name(int layer, const std::string& module) const {
  return concat(config_.tensor_prefix, "layers.", layer, ".", module, ".weight");
}

Matrix Decoder::load_vocabulary(const WeightLoader& loader, const std::string& name,
                                MemoryKind kind) const {
  return loader.stack(
      {loader.rows_of(name, config_.vocabulary, config_.hidden_size, shard_.vocabulary)}, kind);
}

// As in transformers 5, a stored head that differs from the embedding wins over the tie.
bool Decoder::is_tied(const WeightLoader& loader) const {
  const Checkpoint& checkpoint = loader.checkpoint();
  return config_.tied_embeddings &&
         (!checkpoint.has_tensor(kHeadName) ||
          loader.same_rows(kHeadName, embedding_name(checkpoint, config_), config_.vocabulary,
                           config_.hidden_size, shard_.vocabulary));
}

WeightPart Decoder::kv_part(const WeightLoader& loader, int layer,
                            const std::string& module) const {
  return loader.rows_of(tensor_name(layer, "self_attn." + module),
                        config_.kv_heads * config_.head_size, config_.hidden_size,
                        shard_.kv_heads.times(config_.head_size));
}

std::vector<float> Decoder::head_gain(const WeightLoader& loader, int layer,
                                      const std::string& module) const {
  if (!config_.normed_heads) return {};
  return loader.floats(tensor_name(layer, "self_attn." + module), {config_.head_size});
}

Decoder::Layer Decoder::load_layer(const WeightLoader& loader, int layer) const {
  const int hidden = config_.hidden_size;
  const int all_heads = config_.heads * config_.head_size;
  const Range my_heads = shard_.heads.times(config_.head_size);
  const MemoryKind kind = offload_ ? MemoryKind::Pageable : MemoryKind::Device;
  const auto name = [&](const std::string& module) { return tensor_name(layer, module); };
  return {
      loader.norm(name("input_layernorm"), hidden, config_.epsilon),
      loader.stack({loader.rows_of(name("self_attn.q_proj"), all_heads, hidden, my_heads),
                    kv_part(loader, layer, "k_proj"), kv_part(loader, layer, "v_proj")},
                   kind),
      loader.upload(head_gain(loader, layer, "q_norm")),
      loader.upload(head_gain(loader, layer, "k_norm")),
      loader.stack({loader.columns_of(name("self_attn.o_proj"), hidden, all_heads, my_heads)},
                   kind),
      loader.norm(name("post_attention_layernorm"), hidden, config_.epsilon),
      loader.interleave(loader.rows_of(name("mlp.gate_proj"), config_.mlp_size, hidden, shard_.mlp),
                        loader.rows_of(name("mlp.up_proj"), config_.mlp_size, hidden, shard_.mlp),
                        kind),
      loader.stack({loader.columns_of(name("mlp.down_proj"), hidden, config_.mlp_size, shard_.mlp)},
                   kind)};
}

// Streamed layers never come to the device whole, since they may not fit there.
std::vector<Decoder::Layer> Decoder::load_layers(const WeightLoader& loader) const {
  std::vector<Layer> layers;
  for (int layer = 0; layer < config_.layers; ++layer) {
    layers.push_back(load_layer(loader, layer));
    if (!offload_) continue;
    Tensors weights;
    for (const auto& [name, matrix] : layers.back().streamed()) {
      weights[name] = {std::exchange(matrix->buffer, {}),
                       ElementType::named(name_of(matrix->dtype)),
                       {matrix->rows, matrix->stride}};
    }
    offload_->attach(weights);
  }
  for (int layer = 0; offload_ && layer < config_.layers; ++layer) {
    const Tensors slot = offload_->on_device(layer);
    for (const auto& [name, matrix] : layers[layer].streamed())
      matrix->buffer = slot.at(name).buffer;
  }
  if (loader.checkpoint().has_tensor(tensor_name(config_.layers, "input_layernorm"))) {
    fail(ErrorCode::InvalidInput, loader.checkpoint().name(), " has more layers than the ",
         config_.layers, " that num_hidden_layers gives in config.json");
  }
  return layers;
}

kernels::ResidualUpdate Decoder::update_after(int layer, const Taps& taps) const {
  kernels::ResidualUpdate update{
      .accumulate = layer >= 0,
      .next_norm = layer + 1 < config_.layers ? layers_[layer + 1].attention_norm : final_norm_};
  const auto tapped = std::ranges::find(taps.layers, layer);
  if (tapped != taps.layers.end()) {
    const int place = static_cast<int>(tapped - taps.layers.begin());
    update.tap = taps.values.slice_columns(place * config_.hidden_size, config_.hidden_size);
  }
  return update;
}

kernels::Activations Decoder::forward(kernels::Pipeline& pipeline, const kernels::TokenRows& rows,
                                      kernels::Visibility visibility, const Taps& taps) const {
  Recorder& recorder = pipeline.recorder();
  const DType dtype = embedding_.dtype;
  const int count = rows.layout.rows();
  auto stream = kernels::ResidualStream::scratch(recorder, dtype, count, config_.hidden_size);
  const ScratchScope scope(recorder.rank());
  const int head_columns = shard_.heads.count * config_.head_size;
  const Matrix queries = Matrix::scratch(recorder, dtype, count, head_columns);
  const Matrix attended = Matrix::scratch(recorder, dtype, count, head_columns);
  const Matrix gated = Matrix::scratch(recorder, dtype, count, shard_.mlp.count);

  kernels::embed(pipeline, rows.tokens, embedding_, shard_.vocabulary.first, update_after(-1, taps),
                 stream);
  const auto run_layer = [&](int index) {
    const Layer& layer = layers_[index];
    kernels::project_qkv(pipeline, {"qkv", stream.normed, layer.qkv},
                         {queries, kv_.pages(), index, rows.layout, layer.query_gain,
                          layer.key_gain, frequencies_, config_.epsilon});
    kernels::attend(pipeline, queries, kv_.pages(), index, rows.layout, visibility, attended);
    kernels::project_residual(pipeline, {"attention_out", {attended}, layer.attention_out},
                              {.next_norm = layer.mlp_norm}, stream);
    kernels::project_swiglu(pipeline, {"gate_up", stream.normed, layer.gate_up}, gated);
    kernels::project_residual(pipeline, {"down", {gated}, layer.down}, update_after(index, taps),
                              stream);
    if (!fuses_layers_) pipeline.flush();
  };
  if (offload_) {
    offload_->run(recorder, run_layer);
  } else {
    for (int index = 0; index < config_.layers; ++index) run_layer(index);
  }
  return stream.normed;
}

kernels::ShardedLogits Decoder::logits(kernels::Pipeline& pipeline,
                                       const kernels::Activations& hidden, const Buffer& sequences,
                                       int rows_each) const {
  const Matrix values =
      Matrix::scratch(pipeline.recorder(), DType::F32, hidden.values.rows, head_.rows);
  kernels::project_logits(pipeline, {"lm_head", hidden, head_}, values);
  return {values, sequences, rows_each, shard_.vocabulary.first, config_.vocabulary};
}

kernels::Activations Decoder::forward(Recorder& recorder, const kernels::TokenRows& rows,
                                      kernels::Visibility visibility, const Taps& taps) const {
  kernels::Activations hidden;
  kernels::run_pipeline(recorder, workspace_, [&](kernels::Pipeline& pipeline) {
    hidden = forward(pipeline, rows, visibility, taps);
  });
  return hidden;
}

kernels::ShardedLogits Decoder::logits(Recorder& recorder, const kernels::Activations& hidden,
                                       const Buffer& sequences, int rows_each) const {
  kernels::ShardedLogits out;
  kernels::run_pipeline(recorder, workspace_, [&](kernels::Pipeline& pipeline) {
    out = logits(pipeline, hidden, sequences, rows_each);
  });
  return out;
}

Decoder::Scored Decoder::score(Recorder& recorder, const kernels::TokenRows& rows,
                               kernels::Visibility visibility, const Buffer& sequences,
                               const Taps& taps) const {
  Scored out;
  kernels::run_pipeline(recorder, workspace_, [&](kernels::Pipeline& pipeline) {
    out.hidden = forward(pipeline, rows, visibility, taps);
    out.logits = logits(pipeline, out.hidden, sequences, rows.layout.rows_each);
  });
  return out;
}

Decoder::StackedKv Decoder::load_stacked_kv(const WeightLoader& loader) const {
  std::vector<WeightPart> parts;
  std::vector<float> gains;
  for (int layer = 0; layer < config_.layers; ++layer) {
    parts.insert(parts.end(), {kv_part(loader, layer, "k_proj"), kv_part(loader, layer, "v_proj")});
    std::ranges::copy(head_gain(loader, layer, "k_norm"), std::back_inserter(gains));
  }
  return {loader.stack(parts), loader.upload(gains)};
}

void Decoder::write_stacked_kv(kernels::Pipeline& pipeline, const StackedKv& stacked,
                               const kernels::Activations& states, const RowLayout& layout) const {
  kernels::project_qkv(pipeline, {"stacked_kv", states, stacked.weight},
                       {.kv = kv_.pages(),
                        .layout = layout,
                        .key_gains = stacked.key_gains,
                        .frequencies = frequencies_,
                        .epsilon = config_.epsilon});
}

}  // namespace draftgraph
