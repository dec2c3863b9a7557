#pragma once

#include <vector>

#include "attention/attention_plan.hpp"
#include "cache/kv_cache.hpp"
#include "draftgraph/layer_offload.hpp"
#include "model/layers/layer_weights.hpp"
#include "model/layers/token_tables.hpp"
#include "rows/token_rows.hpp"
#include "sampling/logits.hpp"

namespace draftgraph {

// Where a forward pass copies the residual stream: after layers[i], to the i-th block of columns.
struct Taps {
  std::vector<int> layers;  // -1 is the embedding
  Matrix values;
};

struct DecoderPass {
  kernels::TokenRows rows;
  Taps taps;
  bool runs_share_pages = false;                  // so that one may read what another writes
  std::vector<kernels::AttentionPlan> attention;  // if it has been planned ahead
};

struct DecoderMemory {
  bool streams_layers = false;
  bool fuses_layers = true;
  bool embeds_from_host = false;      // unless the table is also the head
  std::optional<SwapSpace> kv_space;  // by default the weights'
};

// One rank's shard of a decoder, with its K and V. Targets and drafters both use it.
class Decoder {
 public:
  // Collective. `max_rows` bounds the rows of any one pass.
  Decoder(const WeightLoader& loader, const DecoderConfig& config, const KvCapacity& capacity,
          int max_rows, const TableSources& sources = {}, const DecoderMemory& memory = {});

  const DecoderConfig& config() const noexcept { return config_; }
  const DecoderShard& shard() const noexcept { return shard_; }
  const kernels::Workspace& workspace() const noexcept { return workspace_; }
  KvCache& kv() noexcept { return kv_; }
  const SwapSpace& space() const noexcept { return space_; }
  bool embeds_from_host() const noexcept {
    return tables_.embedding().buffer.kind() == MemoryKind::Pinned;
  }

  // Returns the hidden states under the final norm, in scratch.
  kernels::Activations forward(Recorder& recorder, const DecoderPass& pass) const;
  // Room for some of those, with one sum of squares a row, that lasts from one graph to the next.
  kernels::Activations allocate_hidden(int rows) const;
  // In scratch. `hidden` has `rows_each` rows for each of `sequences`.
  kernels::ShardedLogits logits(Recorder& recorder, const kernels::Activations& hidden,
                                const Buffer& sequences, int rows_each) const;
  // forward() and logits() in one pipeline.
  kernels::ShardedLogits score(Recorder& recorder, const DecoderPass& pass, const Buffer& sequences,
                               int rows_each) const;

  // The same in parts, for a caller that has its own pipeline.
  kernels::Activations forward(kernels::Pipeline& pipeline, const DecoderPass& pass) const;
  // In scratch, one for each kind of attention. `rows` may be the passes of a chain.
  std::vector<kernels::AttentionPlan> plan_attention(Recorder& recorder,
                                                     const kernels::RowPlan& rows,
                                                     int passes = 1) const;
  // Returns the first layer's input.
  kernels::Activations embed(kernels::Pipeline& pipeline, const DecoderPass& pass,
                             kernels::ResidualStream& stream) const;
  kernels::Activations run_layers(kernels::Pipeline& pipeline, const DecoderPass& pass,
                                  kernels::Activations input,
                                  kernels::ResidualStream& stream) const;
  kernels::ShardedLogits scratch_logits(Recorder& recorder, const Buffer& sequences, int batch,
                                        int rows_each) const;
  const TokenTables& tables() const noexcept { return tables_; }
  // What follows `layer`, or the embedding for -1.
  const kernels::NormWeights& norm_after(int layer) const;

  StackedKv load_stacked_kv(const WeightLoader& loader) const;
  void write_stacked_kv(kernels::Pipeline& pipeline, const StackedKv& stacked,
                        const kernels::Activations& states, const kernels::RowPlan& rows) const;

 private:
  // Layers with one AttentionSpec share their frequencies, and in each pass a plan.
  struct AttentionKind {
    int first_layer = 0;
    Buffer frequencies;
  };

  std::vector<LayerWeights> load_layers(const LayerLoader& loader) const;
  std::vector<CachedLayer> cached_layers() const;
  kernels::QkvOutputs into_pages(int layer, int layers, const kernels::RowPlan& rows) const;
  // The first place that `layer` has among the taps; may be empty.
  Matrix tap_after(int layer, const Taps& taps) const;

  DecoderConfig config_;
  int vocabulary_;  // of the logits, which for a drafter is its target's
  DecoderShard shard_;
  SwapSpace space_;
  bool fuses_layers_;
  std::unique_ptr<LayerOffload> offload_;
  TokenTables tables_;
  Matrix positions_;  // learned ones; may be empty
  std::vector<LayerWeights> layers_;
  kernels::NormWeights final_norm_;
  std::vector<AttentionKind> attention_kinds_;
  std::vector<int> kind_of_layer_;
  KvCache kv_;
  kernels::Workspace workspace_;
};

}  // namespace draftgraph
