#include "kernels/decoder_pass.hpp"

#include "bench/row_plans.hpp"
#include "draftgraph/internal/fail.hpp"
#include "kernels/reference/attention.hpp"
#include "kernels/reference/product.hpp"

namespace draftgraph::test {
namespace {

// What a layer's stages pass on.
struct LayerBuffers {
  Matrix queries;
  Matrix attended;
  kernels::Activations mlp_input;
  Matrix gated;
  kernels::Activations output;
};

// Only the last layer's hold the same whether or not the layers share them.
LayerBuffers make_buffers(Rig& rig, int rows, int layer, bool is_last) {
  const Shape& shape = rig.shape;
  const auto name = [&](const char* what) { return concat("layer ", layer, " ", what); };
  const auto sharded = [&](const char* what, int columns) {
    return rig.output(name(what), shape.dtype, rows, columns,
                      is_last ? Agreement::OneRank : Agreement::None);
  };
  return {sharded("queries", shape.heads * shape.head_size),
          sharded("attended", shape.heads * shape.head_size),
          rig.normed_output(name("mlp input"), rows, Agreement::None), sharded("gated", shape.mlp),
          rig.normed_output(name("output"), rows, is_last ? Agreement::AllRanks : Agreement::None)};
}

}  // namespace

Case decoder_pass(Rig& rig, const Pass& pass) {
  const Shape& shape = rig.shape;
  const int rows = pass.sequences * pass.rows_each;
  const int head_columns = shape.heads * shape.head_size;
  const int kv_columns = 2 * shape.kv_heads * shape.head_size;
  std::vector<Span> spans(pass.sequences);
  for (int slot = 0; slot < pass.sequences; ++slot)
    spans[slot] = {slot, pass.context - slot, pass.rows_each};
  const auto head_gains = [&] { return pass.normed_heads ? rig.gains(shape.head_size) : Buffer{}; };
  const kernels::QkvOutputs heads{
      .kv = rig.paged_kv(pass.layers, pass.sequences, pass.context + pass.rows_each,
                         pass.page_tokens),
      .rows = bench::upload_plan(rig.rank, spans, pass.rows_each),
      .query_gain = head_gains(),
      .key_gains = head_gains(),
      .frequencies = rig.gains(shape.head_size / 2),
      .epsilon = 1e-6F};
  rig.watch(heads.kv, Agreement::OneRank);
  const kernels::ResidualStream start{
      rig.watch("residual", rig.random(DType::F32, rows, shape.hidden, 1)), rig.normed_input(rows)};
  const kernels::ResidualUpdate update{.next_norm = {rig.gains(shape.hidden)}};
  const Matrix qkv = rig.weight(head_columns + kv_columns, shape.hidden);
  const Matrix out = rig.weight(shape.hidden, head_columns);
  const Matrix gate_up = rig.weight(2 * shape.mlp, shape.hidden);
  const Matrix down = rig.weight(shape.hidden, shape.mlp);
  const Matrix head = rig.weight(pass.tokens, shape.hidden);
  const Matrix logits = rig.output("logits", DType::F32, rows, pass.tokens, Agreement::OneRank);

  const auto through = [&](const std::vector<LayerBuffers>& layers) {
    return in_pipeline(rig, [=](auto& pipeline) {
      kernels::ResidualStream stream = start;
      kernels::QkvOutputs layer = heads;
      // The plans come first, so that all the layers are one launch.
      std::vector<decltype(plan_attention(pipeline, {}, {}, {}, {}))> plans;
      plans.reserve(layers.size());
      for (const LayerBuffers& buffers : layers)
        plans.push_back(
            plan_attention(pipeline, heads.rows, pass.mask, heads.kv, buffers.attended));
      for (int index = 0; index < pass.layers; ++index) {
        const LayerBuffers& buffers = layers[index];
        layer.kv = heads.kv.slice_layers(index, 1);
        layer.queries = buffers.queries;
        project_qkv(pipeline, {"qkv", stream.normed, qkv}, layer);
        attend(pipeline, layer.queries, layer.kv, plans[index]);
        stream.normed = buffers.mlp_input;
        project_residual(pipeline, {"out", {buffers.attended}, out}, update, stream);
        project_swiglu(pipeline, {"gate_up", stream.normed, gate_up}, buffers.gated);
        stream.normed = buffers.output;
        project_residual(pipeline, {"down", {buffers.gated}, down}, update, stream);
      }
      project_logits(pipeline, {"head", stream.normed, head}, logits);
    });
  };
  std::vector<LayerBuffers> separate(pass.layers);
  for (int layer = 0; layer < pass.layers; ++layer)
    separate[layer] = make_buffers(rig, rows, layer, layer + 1 == pass.layers);
  // A model reuses its buffers, so the replay does: a stage may not write one that is being read.
  LayerBuffers shared = separate.back();
  shared.mlp_input = shared.output;
  const Case traced = through(separate);
  return {through(std::vector(pass.layers, shared)).step, traced.expect, traced.step};
}

}  // namespace draftgraph::test
