#include "model/decoder.hpp"

#include <algorithm>
#include <utility>

#include "attention/attention.hpp"
#include "draftgraph/internal/fail.hpp"
#include "rows/elementwise.hpp"
#include "rows/norm.hpp"
#include "rows/page_states.hpp"

namespace draftgraph {
namespace {

// Before any weight is loaded. A memory plan is for a GPU too, unless its type rules that out.
void expect_head_size_runs(const WeightLoader& loader, const DecoderConfig& config) {
  const DeviceInfo& device = loader.rank().device_info();
  const bool is_cpu_model =
      device.is_virtual && (device.holds_data || loader.dtype() == DType::F32);
  for (const LayerSpec& layer : config.layers) {
    const std::string refusal = kernels::KvShape{1, layer.attention.head_size}.gpu_refusal();
    if (!is_cpu_model && !refusal.empty())
      fail(ErrorCode::InvalidInput, loader.checkpoint().name(), ": ", refusal);
  }
}

DecoderShard find_shard(const WeightLoader& loader, const DecoderConfig& config, Range tokens) {
  expect_head_size_runs(loader, config);
  DecoderShard shard =
      shard_decoder(config, loader.shard().index, loader.shard().count, loader.checkpoint().name());
  if (tokens.count > 0) shard.vocabulary = tokens;
  return shard;
}

Matrix load_positions(const WeightLoader& loader, const DecoderConfig& config) {
  if (config.names.positions == nullptr) return {};
  return loader.stack(
      {loader.rows_of(concat(config.tensor_prefix, config.names.positions, ".weight"),
                      config.max_positions, config.hidden_size, {0, config.max_positions})});
}

std::size_t handover_words(const Rank& rank, const DecoderConfig& config, int max_rows) {
  std::size_t words = kernels::product_handover_words(rank.sm_budget(), max_rows);
  for (const LayerSpec& layer : config.layers) {
    words = std::max(
        words, kernels::attention_handover_words(rank.sm_budget(), layer.attention.head_size));
  }
  return words;
}

// The product that last updated the stream has applied an RMSNorm, but cannot apply a LayerNorm.
kernels::Activations normed(kernels::Pipeline& pipeline, const kernels::ResidualStream& stream,
                            const kernels::NormWeights& norm) {
  if (norm.shift.empty()) return stream.normed;
  pipeline.flush();
  kernels::normalise(pipeline.recorder(), stream.sums, norm, stream.normed.values);
  return {stream.normed.values};
}

}  // namespace

Decoder::Decoder(const WeightLoader& loader, const DecoderConfig& config,
                 const KvCapacity& capacity, int max_rows, const TableSources& sources,
                 const DecoderMemory& memory)
    : config_(config),
      vocabulary_(sources.vocabulary > 0 ? sources.vocabulary : config.vocabulary),
      shard_(find_shard(loader, config, sources.tokens)),
      space_(loader.space()),
      fuses_layers_(memory.fuses_layers && !memory.streams_layers),
      offload_(memory.streams_layers ? std::make_unique<LayerOffload>(loader.rank(), space_)
                                     : nullptr),
      tables_(loader, config,
              {vocabulary_, shard_.vocabulary, sources.embedding, sources.head, sources.target},
              memory.embeds_from_host),
      positions_(load_positions(loader, config)),
      layers_(load_layers({loader, config_, shard_})),
      final_norm_(LayerLoader(loader, config_, shard_).final_norm()),
      kv_(loader.rank(), memory.kv_space.value_or(space_), loader.dtype(), cached_layers(),
          capacity),
      workspace_(loader.rank(), max_rows, config.hidden_size,
                 handover_words(loader.rank(), config, max_rows)) {
  for (const LayerSpec& layer : config_.layers) {
    const auto same = std::ranges::find_if(attention_kinds_, [&](const AttentionKind& kind) {
      return config_.layers[kind.first_layer].attention == layer.attention;
    });
    const auto index = static_cast<int>(kind_of_layer_.size());
    kind_of_layer_.push_back(static_cast<int>(same - attention_kinds_.begin()));
    if (same == attention_kinds_.end())
      attention_kinds_.push_back({index, loader.upload(layer.attention.rope.frequencies)});
  }
}

// Streamed layers never come to the device whole, since they may not fit there.
std::vector<LayerWeights> Decoder::load_layers(const LayerLoader& loader) const {
  std::vector<LayerWeights> layers;
  for (int layer = 0; layer < config_.layer_count(); ++layer) {
    layers.push_back(loader.layer(layer, offload_ ? MemoryKind::Pageable : MemoryKind::Device));
    if (!offload_) continue;
    Tensors weights;
    for (const auto& [name, matrix] : layers.back().streamed()) {
      weights[name] = {std::exchange(matrix->buffer, {}),
                       ElementType::named(name_of(matrix->dtype)),
                       {matrix->rows, matrix->stride}};
    }
    offload_->attach(weights);
  }
  for (int layer = 0; offload_ && layer < config_.layer_count(); ++layer) {
    const Tensors slot = offload_->on_device(layer);
    for (const auto& [name, matrix] : layers[layer].streamed())
      matrix->buffer = slot.at(name).buffer;
  }
  loader.expect_no_more();
  return layers;
}

std::vector<CachedLayer> Decoder::cached_layers() const {
  std::vector<CachedLayer> layers;
  for (int layer = 0; layer < config_.layer_count(); ++layer) {
    const AttentionSpec& attention = config_.layers[layer].attention;
    layers.push_back(
        {{shard_.layers[layer].kv_heads.count, attention.head_size}, attention.mask.window});
  }
  if (config_.keeps_states) {
    const CachedLayer last = layers.back();
    layers.insert(layers.end(), kernels::layers_for_states(config_.hidden_size, last.shape), last);
  }
  return layers;
}

const kernels::NormWeights& Decoder::norm_after(int layer) const {
  return layer + 1 < config_.layer_count() ? layers_[layer + 1].attention_norm : final_norm_;
}

Matrix Decoder::tap_after(int layer, const Taps& taps) const {
  const auto tapped = std::ranges::find(taps.layers, layer);
  if (tapped == taps.layers.end()) return {};
  const int place = static_cast<int>(tapped - taps.layers.begin());
  return taps.values.slice_columns(place * config_.hidden_size, config_.hidden_size);
}

kernels::QkvOutputs Decoder::into_pages(int layer, int layers, const kernels::RowPlan& rows) const {
  const LayerSpec& spec = config_.layers[layer];
  return {.kv = kv_.spec().layers(layer, layers),
          .rows = rows,
          .frequencies = attention_kinds_[kind_of_layer_[layer]].frequencies,
          .epsilon = spec.norm.epsilon,
          .magnitude = spec.attention.rope.magnitude};
}

std::vector<kernels::AttentionPlan> Decoder::plan_attention(Recorder& recorder,
                                                            const kernels::RowPlan& rows,
                                                            int passes) const {
  std::vector<kernels::AttentionPlan> plans;
  for (const AttentionKind& kind : attention_kinds_) {
    const AttentionSpec& attention = config_.layers[kind.first_layer].attention;
    const int columns = shard_.layers[kind.first_layer].heads.count * attention.head_size;
    plans.push_back(kernels::plan_attention(
        recorder, rows, attention.mask, kv_.spec().layers(kind.first_layer),
        Matrix::scratch(recorder, kv_.dtype(), rows.count / passes, columns)));
  }
  return plans;
}

kernels::Activations Decoder::embed(kernels::Pipeline& pipeline, const DecoderPass& pass,
                                    kernels::ResidualStream& stream) const {
  const Matrix tap = tap_after(-1, pass.taps);
  kernels::embed(pipeline, pass.rows.tokens, tables_.embedding(), shard_.vocabulary.first,
                 {false, norm_after(-1), tap}, stream, pass.rows.token_stride);
  if (!positions_.empty()) {
    kernels::add_positions(pipeline.recorder(), positions_, pass.rows.plan, stream.sums);
    if (!tap.empty()) kernels::copy_values(pipeline.recorder(), stream.sums, tap);
  }
  return normed(pipeline, stream, norm_after(-1));
}

kernels::Activations Decoder::run_layers(kernels::Pipeline& pipeline, const DecoderPass& pass,
                                         kernels::Activations input,
                                         kernels::ResidualStream& stream) const {
  Recorder& recorder = pipeline.recorder();
  const kernels::RowPlan& rows = pass.rows.plan;
  const ScratchScope scope(recorder.rank());
  pipeline.flush();
  const std::vector<kernels::AttentionPlan> plans =
      pass.attention.empty() ? plan_attention(recorder, rows) : pass.attention;
  const auto run_layer = [&](int index) {
    const ScratchScope layer_scope(recorder.rank());
    const LayerWeights& layer = layers_[index];
    const kernels::AttentionPlan& plan = plans[kind_of_layer_[index]];
    kernels::QkvOutputs heads = into_pages(index, 1, rows);
    heads.queries = Matrix::scratch(recorder, kv_.dtype(), rows.count, plan.out.columns);
    heads.query_gain = layer.query_gain;
    heads.key_gains = layer.key_gain;
    kernels::project_qkv(pipeline, layer.qkv.on(pipeline, "qkv", input), heads);
    if (pass.runs_share_pages) pipeline.flush();
    kernels::attend(pipeline, heads.queries, heads.kv, plan);
    kernels::project_residual(pipeline,
                              layer.attention_out.on(pipeline, "attention_out", {plan.out}, rows),
                              {.next_norm = layer.mlp_norm}, stream);

    const bool is_gated = config_.layers[index].mlp.activation == MlpSpec::Activation::SwiGlu;
    const auto activate = is_gated ? kernels::project_swiglu : kernels::project_gelu;
    const Matrix activated =
        Matrix::scratch(recorder, kv_.dtype(), rows.count, shard_.layers[index].mlp.count);
    activate(pipeline,
             layer.mlp_in.on(pipeline, "gate_up", normed(pipeline, stream, layer.mlp_norm), rows),
             activated);
    kernels::project_residual(pipeline, layer.mlp_out.on(pipeline, "down", {activated}, rows),
                              {true, norm_after(index), tap_after(index, pass.taps)}, stream);
    input = normed(pipeline, stream, norm_after(index));
    if (!fuses_layers_) pipeline.flush();
  };
  if (offload_) {
    offload_->run(recorder, run_layer);
  } else {
    for (int index = 0; index < config_.layer_count(); ++index) run_layer(index);
  }
  return input;
}

kernels::Activations Decoder::forward(kernels::Pipeline& pipeline, const DecoderPass& pass) const {
  const int hidden = config_.hidden_size;
  auto stream = kernels::ResidualStream::scratch(pipeline.recorder(), tables_.embedding().dtype,
                                                 pass.rows.plan.count, hidden);
  kernels::Activations out = run_layers(pipeline, pass, embed(pipeline, pass, stream), stream);
  // On a shallow target, EAGLE's default taps name one layer twice.
  const std::vector<int>& tapped = pass.taps.layers;
  for (int place = 0; place < std::ssize(tapped); ++place) {
    if (std::count(tapped.begin(), tapped.begin() + place, tapped[place]) == 0) continue;
    pipeline.flush();
    kernels::copy_values(pipeline.recorder(), tap_after(tapped[place], pass.taps),
                         pass.taps.values.slice_columns(place * hidden, hidden));
  }
  return out;
}

kernels::ShardedLogits Decoder::scratch_logits(Recorder& recorder, const Buffer& sequences,
                                               int batch, int rows_each) const {
  return {Matrix::scratch(recorder, DType::F32, batch * rows_each, shard_.vocabulary.count),
          sequences, rows_each, shard_.vocabulary.first, vocabulary_};
}

kernels::Activations Decoder::forward(Recorder& recorder, const DecoderPass& pass) const {
  kernels::Activations hidden;
  kernels::run_pipeline(recorder, workspace_,
                        [&](kernels::Pipeline& pipeline) { hidden = forward(pipeline, pass); });
  return hidden;
}

kernels::Activations Decoder::allocate_hidden(int rows) const {
  Rank& rank = workspace_.rank();
  const Matrix values = Matrix::allocate(rank, kv_.dtype(), rows, config_.hidden_size);
  if (!final_norm_.shift.empty()) return {values};
  return {values, Matrix::allocate(rank, DType::F32, rows, 1), final_norm_.peak,
          final_norm_.epsilon};
}

kernels::ShardedLogits Decoder::logits(Recorder& recorder, const kernels::Activations& hidden,
                                       const Buffer& sequences, int rows_each) const {
  kernels::ShardedLogits out =
      scratch_logits(recorder, sequences, hidden.values.rows / rows_each, rows_each);
  kernels::run_pipeline(recorder, workspace_, [&](kernels::Pipeline& pipeline) {
    tables_.score(pipeline, hidden, out.values);
  });
  return out;
}

kernels::ShardedLogits Decoder::score(Recorder& recorder, const DecoderPass& pass,
                                      const Buffer& sequences, int rows_each) const {
  kernels::ShardedLogits out;
  kernels::run_pipeline(recorder, workspace_, [&](kernels::Pipeline& pipeline) {
    const kernels::Activations hidden = forward(pipeline, pass);
    out = scratch_logits(recorder, sequences, pass.rows.plan.count / rows_each, rows_each);
    tables_.score(pipeline, hidden, out.values);
  });
  return out;
}

StackedKv Decoder::load_stacked_kv(const WeightLoader& loader) const {
  return LayerLoader(loader, config_, shard_).stacked_kv();
}

void Decoder::write_stacked_kv(kernels::Pipeline& pipeline, const StackedKv& stacked,
                               const kernels::Activations& states,
                               const kernels::RowPlan& rows) const {
  kernels::QkvOutputs heads = into_pages(0, config_.layer_count(), rows);
  heads.key_gains = stacked.key_gains;
  kernels::project_qkv(pipeline, stacked.projection.on(pipeline, "stacked_kv", states), heads);
}

}  // namespace draftgraph
