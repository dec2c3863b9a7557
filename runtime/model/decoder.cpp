#include "model/decoder.hpp"

#include <algorithm>
#include <utility>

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
  if (is_cpu_model || kernels::KvShape{.head_size = config.head_size}.suits_gpu()) return;
  fail(ErrorCode::InvalidInput, loader.checkpoint().name(), ": ",
       kernels::unsuitable_head_size(config.head_size));
}

DecoderShard find_shard(const WeightLoader& loader, const DecoderConfig& config, Range tokens) {
  expect_head_size_runs(loader, config);
  DecoderShard shard =
      shard_decoder(config, loader.shard().index, loader.shard().count, loader.checkpoint().name());
  if (tokens.count > 0) shard.vocabulary = tokens;
  return shard;
}

Matrix load_positions(const WeightLoader& loader, const DecoderConfig& config) {
  if (!config.is_gpt2()) return {};
  return loader.stack({loader.rows_of(config.tensor_prefix + "wpe.weight", config.max_positions,
                                      config.hidden_size, {0, config.max_positions})});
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
      frequencies_(loader.upload(config.rope.frequencies)),
      kv_(loader.rank(), memory.kv_space.value_or(space_), loader.dtype(), kv_shape(), capacity),
      workspace_(loader.rank(), max_rows, config.hidden_size) {}

// Streamed layers never come to the device whole, since they may not fit there.
std::vector<LayerWeights> Decoder::load_layers(const LayerLoader& loader) const {
  std::vector<LayerWeights> layers;
  for (int layer = 0; layer < config_.layers; ++layer) {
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
  for (int layer = 0; offload_ && layer < config_.layers; ++layer) {
    const Tensors slot = offload_->on_device(layer);
    for (const auto& [name, matrix] : layers[layer].streamed())
      matrix->buffer = slot.at(name).buffer;
  }
  loader.expect_no_more();
  return layers;
}

kernels::KvShape Decoder::kv_shape() const {
  kernels::KvShape shape{config_.layers, shard_.kv_heads.count, config_.head_size};
  if (config_.reads_states)
    shape.layers += kernels::PageStates::layers_for(config_.hidden_size, shape);
  return shape;
}

const kernels::NormWeights& Decoder::norm_after(int layer) const {
  return layer + 1 < config_.layers ? layers_[layer + 1].attention_norm : final_norm_;
}

Matrix Decoder::tap_after(int layer, const Taps& taps) const {
  const auto tapped = std::ranges::find(taps.layers, layer);
  if (tapped == taps.layers.end()) return {};
  const int place = static_cast<int>(tapped - taps.layers.begin());
  return taps.values.slice_columns(place * config_.hidden_size, config_.hidden_size);
}

kernels::QkvOutputs Decoder::into_pages(int layer, const RowLayout& layout) const {
  return {.kv = kv_.pages(),
          .first_layer = layer,
          .layout = layout,
          .frequencies = frequencies_,
          .epsilon = config_.epsilon,
          .magnitude = config_.rope.magnitude};
}

kernels::Activations Decoder::embed(kernels::Pipeline& pipeline, const DecoderPass& pass,
                                    kernels::ResidualStream& stream) const {
  const Matrix tap = tap_after(-1, pass.taps);
  kernels::embed(pipeline, pass.rows.tokens, tables_.embedding(), shard_.vocabulary.first,
                 {false, norm_after(-1), tap}, stream);
  if (!positions_.empty()) {
    kernels::add_positions(pipeline.recorder(), positions_, pass.rows.layout, stream.sums);
    if (!tap.empty()) kernels::copy_values(pipeline.recorder(), stream.sums, tap);
  }
  return normed(pipeline, stream, norm_after(-1));
}

kernels::Activations Decoder::run_layers(kernels::Pipeline& pipeline, const DecoderPass& pass,
                                         kernels::Activations input,
                                         kernels::ResidualStream& stream) const {
  Recorder& recorder = pipeline.recorder();
  const RowLayout& layout = pass.rows.layout;
  const kernels::RaggedRuns runs = pass.runs.value_or(kernels::RaggedRuns{layout});
  const ScratchScope scope(recorder.rank());
  const auto scratch = [&](int columns) {
    return Matrix::scratch(recorder, input.values.dtype, layout.rows(), columns);
  };
  const Matrix queries = scratch(shard_.heads.count * config_.head_size);
  const Matrix attended = scratch(queries.columns);
  const Matrix activated = scratch(shard_.mlp.count);

  const auto run_layer = [&](int index) {
    const ScratchScope layer_scope(recorder.rank());
    const LayerWeights& layer = layers_[index];
    kernels::QkvOutputs heads = into_pages(index, layout);
    heads.queries = queries;
    heads.query_gain = layer.query_gain;
    heads.key_gains = layer.key_gain;
    kernels::project_qkv(pipeline, layer.qkv.on(pipeline, "qkv", input), heads);
    if (pass.spans_share_slots) pipeline.flush();
    kernels::attend(pipeline, queries, kv_.pages(), index, runs.layout, pass.visibility, attended,
                    runs.first_rows);
    kernels::project_residual(pipeline,
                              layer.attention_out.on(pipeline, "attention_out", {attended}, layout),
                              {.next_norm = layer.mlp_norm}, stream);
    const auto activate = config_.is_gpt2() ? kernels::project_gelu : kernels::project_swiglu;
    activate(pipeline,
             layer.mlp_in.on(pipeline, "gate_up", normed(pipeline, stream, layer.mlp_norm), layout),
             activated);
    kernels::project_residual(pipeline, layer.mlp_out.on(pipeline, "down", {activated}, layout),
                              {true, norm_after(index), tap_after(index, pass.taps)}, stream);
    input = normed(pipeline, stream, norm_after(index));
    if (!fuses_layers_) pipeline.flush();
  };
  if (offload_) {
    offload_->run(recorder, run_layer);
  } else {
    for (int index = 0; index < config_.layers; ++index) run_layer(index);
  }
  return input;
}

kernels::Activations Decoder::forward(kernels::Pipeline& pipeline, const DecoderPass& pass) const {
  const int hidden = config_.hidden_size;
  auto stream = kernels::ResidualStream::scratch(pipeline.recorder(), tables_.embedding().dtype,
                                                 pass.rows.layout.rows(), hidden);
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
                                      const Buffer& sequences) const {
  kernels::ShardedLogits out;
  kernels::run_pipeline(recorder, workspace_, [&](kernels::Pipeline& pipeline) {
    const kernels::Activations hidden = forward(pipeline, pass);
    out =
        scratch_logits(recorder, sequences, pass.rows.layout.sequences, pass.rows.layout.rows_each);
    tables_.score(pipeline, hidden, out.values);
  });
  return out;
}

StackedKv Decoder::load_stacked_kv(const WeightLoader& loader) const {
  return LayerLoader(loader, config_, shard_).stacked_kv();
}

void Decoder::write_stacked_kv(kernels::Pipeline& pipeline, const StackedKv& stacked,
                               const kernels::Activations& states, const RowLayout& layout) const {
  kernels::QkvOutputs heads = into_pages(0, layout);
  heads.key_gains = stacked.key_gains;
  kernels::project_qkv(pipeline, stacked.projection.on(pipeline, "stacked_kv", states), heads);
}

}  // namespace draftgraph
