// input x weight^T, with whatever follows it in a decoder fused in. Weights are [out, in].
#pragma once

#include <string>

#include "gemm/epilogue.hpp"
#include "gemm/weight.hpp"
#include "pipeline/pipeline.hpp"

namespace draftgraph::kernels {

// Where a product is not wide (gemm/wide_product.hpp), it is a stage of a pipeline up to this many
// rows. With more it goes to cuBLASLt, or on a shared card runs in slices of this many, and the
// epilogue follows as its own launch.
inline constexpr int kMaxSkinnyRows = 128;

// A decoder's residual stream, the same on every rank, and its copy for the next product to read.
struct ResidualStream {
  Matrix sums;  // fp32
  Activations normed;

  static ResidualStream scratch(Recorder& recorder, DType dtype, int rows, int columns);
};

struct ResidualUpdate {
  bool accumulate = true;  // false starts the stream afresh
  NormWeights next_norm;
  Matrix tap;  // if not empty, receives a copy of the updated stream
};

// The weight's rows are the query heads, then K heads and V heads for one layer after another.
struct QkvOutputs {
  Matrix queries;  // may be empty
  CacheGroup kv;   // those layers alone
  RowPlan rows;
  Buffer query_gain;   // fp32 [head_size]; without gains, heads are rotated but not normed
  Buffer key_gains;    // fp32 [layers in the weight, head_size]
  Buffer frequencies;  // fp32 [head_size / 2]
  float epsilon = 0;
  float magnitude = 1;  // of the rotation, which YaRN raises
};

struct Product {
  std::string name;
  Activations input;
  Weight weight;
  Buffer bias;  // fp32, one for each of the weight's rows; may be empty
};

void project_logits(Pipeline& pipeline, const Product& product, const Matrix& logits);

// For a greedy draw, which needs no other logits. Returns each row's best Candidate of each tile,
// in scratch. Only a wide product can.
bool can_project_winners(const Rank& rank, int rows, int columns);
Matrix project_winners(Pipeline& pipeline, const Product& product);

// The weight's rows alternate between gate and up.
void project_swiglu(Pipeline& pipeline, const Product& product, const Matrix& out);

// `out` has the weight's type, so that another product can read it.
void project_plain(Pipeline& pipeline, const Product& product, const Matrix& out);
void project_gelu(Pipeline& pipeline, const Product& product, const Matrix& out);

// Norms and rotates each Q and K head, and writes K and V to their pages.
void project_qkv(Pipeline& pipeline, const Product& product, const QkvOutputs& outputs);

// Each rank holds some of the weight's columns; their sums are added to the same bits on each.
void project_residual(Pipeline& pipeline, const Product& product, const ResidualUpdate& update,
                      ResidualStream& stream);

// `table` holds this rank's rows of the embedding, from `first_token` on. `tokens` is int32.
void embed(Pipeline& pipeline, const Buffer& tokens, const Matrix& table, int first_token,
           const ResidualUpdate& update, ResidualStream& stream, int token_stride = 1);

// Sums an fp32 matrix across ranks, in place, to the same bits on each.
void all_reduce(Recorder& recorder, const Workspace& workspace, const Matrix& values);

// What products of up to `rows` rows need of a Workspace's handover.
std::size_t product_handover_words(int sms, int rows);

// ---- Between product.cpp, the kernels and the ops that build on them.

struct Operands {
  DType dtype = DType::BF16;
  Strided<const void> input;
  Strided<const void> weight;
  int rows = 0;
  int depth = 0;
  int columns = 0;

  // The weight in boxes of a tile, and the input in boxes of `input_rows`.
  std::array<TensorView, 2> views(int input_rows) const {
    return {{{weight.data, columns, weight.stride, depth, kTileColumns},
             {input.data, rows, input.stride, depth, input_rows}}};
  }
};

// A stage takes the depth in steps of this many.
inline constexpr int kStepDepth = 64;
// Its code is built for 8 rows, and for each multiple of 16.
DRAFTGRAPH_PORTABLE constexpr int padded_rows(int rows) {
  return rows <= 8 ? 8 : (rows + 15) / 16 * 16;
}

// A stage whose epilogue needs whole rows has at most this many tiles. Wider ones count as large.
inline constexpr int kMaxRowwiseTiles = 128;

struct SkinnyProduct {
  Operands operands;
  Epilogue epilogue;
  int padded_rows = 0;
  int blocks = 0;
  std::uint32_t* parts = nullptr;  // the blocks hand over their split-K partial sums here

  DRAFTGRAPH_PORTABLE Strided<std::uint32_t> part(int index) const {
    return {parts + static_cast<std::ptrdiff_t>(index) * epilogue.rows * kTileColumns,
            kTileColumns};
  }
};

// An epilogue on its own. Its sums are rows of `source`: fp32 ones in order, or, given `tokens`,
// an embedding's, with zeros for the tokens of other ranks.
struct LoneEpilogue {
  Epilogue epilogue;
  Strided<const void> source;
  Strided<const std::int32_t> tokens;
  int first_token = 0;
  int token_count = 0;
};

// The twin.
void multiply_on_cpu(const Operands& operands, Strided<float> sums);

GpuCode lone_epilogue_on_gpu(const Rank& rank, const LoneEpilogue& lone);
GpuCode wide_rope_on_gpu(const Rank& rank, const LoneEpilogue& lone);
GpuCode products_on_gpu(const Rank& rank, const std::vector<Stage>& stages, const GridSync& sync);

}  // namespace draftgraph::kernels
