#pragma once

#include "kernels/parity.hpp"

namespace draftgraph::test {

struct Pass {
  int layers = 1;
  int sequences = 1;
  int rows_each = 1;
  kernels::Visibility visibility = kernels::Visibility::Causal;
  int tokens = 20'001;  // in the LM head
  bool normed_heads = true;
  int context = 512;        // of the first sequence; each later one has one less
  int longest_context = 0;  // that the block table has room for, which sets attention's splits
};

// Every layer has the same weights, and K and V of its own.
inline Step decoder_pass(Rig& rig, const Pass& pass) {
  const Shape& shape = rig.shape;
  const int rows = pass.sequences * pass.rows_each;
  const int head_columns = shape.heads * shape.head_size;
  const int kv_columns = 2 * shape.kv_heads * shape.head_size;
  std::vector<Span> spans(pass.sequences);
  for (int slot = 0; slot < pass.sequences; ++slot)
    spans[slot] = {slot, pass.context - slot, pass.rows_each};
  const auto head_gains = [&] { return pass.normed_heads ? rig.gains(shape.head_size) : Buffer{}; };
  const auto temporary = [&](int columns) {
    return Matrix::allocate(rig.rank, shape.dtype, rows, columns);
  };
  const kernels::QkvOutputs heads{
      temporary(head_columns),
      rig.paged_kv(pass.layers, pass.sequences,
                   std::max(pass.context, pass.longest_context) + pass.rows_each),
      0,
      {rig.rank.allocate_copy(spans), pass.sequences, pass.rows_each},
      head_gains(),
      head_gains(),
      rig.gains(shape.head_size / 2),
      1e-6F};
  const kernels::ResidualStream stream{
      rig.watch("residual", rig.random(DType::F32, rows, shape.hidden, 1)), rig.normed_input(rows)};
  // Attention over a long context is too small a part of the residual for a fault to show there.
  const Matrix attended = pass.layers == 1
                              ? rig.output("attended", shape.dtype, rows, head_columns, true)
                              : temporary(head_columns);
  return rig.in_pipeline(
      [=, gated = temporary(shape.mlp),
       update = kernels::ResidualUpdate{.next_norm = {rig.gains(shape.hidden)}},
       qkv = rig.weight(head_columns + kv_columns, shape.hidden),
       out = rig.weight(shape.hidden, head_columns),
       gate_up = rig.weight(2 * shape.mlp, shape.hidden),
       down = rig.weight(shape.hidden, shape.mlp), head = rig.weight(pass.tokens, shape.hidden),
       logits =
           rig.output("logits", DType::F32, rows, pass.tokens, true)](kernels::Pipeline& pipeline) {
        kernels::ResidualStream state = stream;
        kernels::QkvOutputs layer = heads;
        for (; layer.first_layer < pass.layers; ++layer.first_layer) {
          kernels::project_qkv(pipeline, {"qkv", state.normed, qkv}, layer);
          kernels::attend(pipeline, layer.queries, layer.kv, layer.first_layer, layer.layout,
                          pass.visibility, attended);
          kernels::project_residual(pipeline, {"out", {attended}, out}, update, state);
          kernels::project_swiglu(pipeline, {"gate_up", state.normed, gate_up}, gated);
          kernels::project_residual(pipeline, {"down", {gated}, down}, update, state);
        }
        kernels::project_logits(pipeline, {"head", state.normed, head}, logits);
      });
}

}  // namespace draftgraph::test
