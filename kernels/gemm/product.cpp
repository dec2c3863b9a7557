#include "gemm/product.hpp"

#include <algorithm>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "gemm/blas.hpp"
#include "gemm/wide_product.hpp"

namespace draftgraph::kernels {
namespace {

void expect_shape(const std::string& op, const char* what, const Matrix& matrix, DType dtype,
                  int rows, int columns) {
  if (matrix.dtype == dtype && matrix.rows == rows && matrix.columns == columns) return;
  fail(ErrorCode::Misuse, "'", op, "': the ", what, " is ", name_of(matrix.dtype), " [",
       matrix.rows, ", ", matrix.columns, "], but should be ", name_of(dtype), " [", rows, ", ",
       columns, "]");
}

Operands declare_operands(Launch& launch, const Product& product) {
  const Matrix& input = product.input.values;
  const Matrix& weight = product.weight.values();
  expect_shape(launch.name, "input", input, weight.dtype, input.rows, weight.columns);
  if (input.stride % 8 != 0 || std::bit_cast<std::uintptr_t>(input.buffer.data()) % 16 != 0) {
    fail(ErrorCode::Misuse, "'", launch.name,
         "': the input's rows must start on 16-byte boundaries");
  }
  return {weight.dtype, reads(launch, input), reads_early(launch, weight),
          input.rows,   weight.columns,       weight.rows};
}

Epilogue start_epilogue(Launch& launch, Epilogue::Kind kind, const Product& product) {
  return {.kind = kind,
          .dtype = product.weight.dtype(),
          .rows = product.input.values.rows,
          .columns = product.weight.outputs(),
          .scale = product.input.declare_scale(launch),
          .bias = launch.reads<float>(product.bias)};
}

void add_residual(Launch& launch, const ResidualUpdate& update, ResidualStream& stream,
                  Epilogue& epilogue) {
  expect_shape(launch.name, "residual stream", stream.normed.values, epilogue.dtype, epilogue.rows,
               epilogue.columns);
  epilogue.residual = {
      writes<float>(launch, stream.sums),           update.accumulate,
      launch.reads<float>(update.next_norm.gain),   writes(launch, stream.normed.values),
      writes<float>(launch, stream.normed.squares), writes(launch, update.tap)};
  stream.normed.gain_peak = update.next_norm.peak;
  stream.normed.epsilon = update.next_norm.epsilon;
}

void launch_lone_epilogue(Pipeline& pipeline, Launch& launch, const LoneEpilogue& lone) {
  const Epilogue& epilogue = lone.epilogue;
  launch.variant =
      concat(epilogue.has_wide_heads() ? "wide rope " : "epilogue ", name_of(epilogue.dtype));
  if constexpr (kHasCuda) launch.gpu = lone_epilogue_on_gpu(pipeline.rank(), lone);
  apply_epilogue_on_cpu(
      launch, pipeline.workspace().exchange(), epilogue, [lone](Strided<float> sums) {
        const bool embedding = lone.tokens.data != nullptr;
        for (int row = 0; row < lone.epilogue.rows; ++row) {
          const std::span<float> out(sums.row(row), lone.epilogue.columns);
          const int from = embedding ? *lone.tokens.row(row) - lone.first_token : row;
          if (embedding && (from < 0 || from >= lone.token_count)) {
            std::ranges::fill(out, 0.0F);
          } else {
            load_floats(embedding ? lone.epilogue.dtype : DType::F32, lone.source.data,
                        lone.source.index(from), out);
          }
        }
      });
  pipeline.launch_alone(launch);
}

// The split depends on the weight alone, so a row's bits do not depend on the batch around it.
int count_blocks(int tiles, int depth, int budget) {
  constexpr int kFewestStepsPerBlock = 4;
  const int most =
      std::clamp(tiles * ceil_div(depth, kStepDepth) / kFewestStepsPerBlock, 1, budget);
  // It is worth a few idle SMs if no block has to straddle two tiles.
  return most % tiles <= most / 32 ? most - most % tiles : most;
}

Stage as_stage(const SkinnyProduct& product) {
  const Operands& operands = product.operands;
  Stage stage{StageArguments::of(StageKind::Product, product),
              {"products", set_of(StageKind::Product)},
              operands.dtype,
              operands.views(product.padded_rows),
              product.padded_rows,
              product.epilogue.rope.kv.shape.gpu_refusal()};
  if constexpr (kHasCuda) stage.kernel.code = products_on_gpu;
  return stage;
}

void add_skinny(Pipeline& pipeline, Launch& launch, const Product& product,
                const Epilogue& epilogue) {
  const Operands operands = declare_operands(launch, product);
  if (std::int64_t{epilogue.tiles()} * ceil_div(operands.depth, kStepDepth) >= kMaxQuotient) {
    fail(ErrorCode::InvalidInput, "'", launch.name,
         "': a rank's share of a weight must be under 16 GiB, and this is ", operands.columns,
         " x ", operands.depth, "; use more ranks");
  }
  const int blocks = count_blocks(epilogue.tiles(), operands.depth, pipeline.rank().sm_budget());
  const int rows = padded_rows(operands.rows);
  const std::size_t parts = blocks + (epilogue.is_elementwise() ? 0 : epilogue.tiles());
  const Buffer handover =
      pipeline.workspace().handover().slice(0, sizeof(std::uint32_t) * parts * rows * kTileColumns);
  const SkinnyProduct skinny{operands, epilogue, rows, blocks,
                             launch.writes<std::uint32_t>(handover)};
  apply_epilogue_on_cpu(launch, pipeline.workspace().exchange(), epilogue,
                        [operands](Strided<float> sums) { multiply_on_cpu(operands, sums); });
  pipeline.add(launch, as_stage(skinny));
}

void launch_blas(Pipeline& pipeline, const Product& product, const Matrix& sums) {
  Launch launch{.name = product.name + ".blas"};
  const Operands operands = declare_operands(launch, product);
  const Strided<float> out = writes<float>(launch, sums);
  [[maybe_unused]] void* scratch = launch.writes(pipeline.recorder().scratch(kBlasScratchBytes));
  // Shards differ in size, so the variant leaves the weight's shape to the library's own plans.
  launch.variant = concat("cuBLASLt ", name_of(operands.dtype), " x", operands.rows);
  if constexpr (kHasCuda) {
    std::shared_ptr<Blas>& blas = pipeline.workspace().blas();
    if (blas == nullptr) blas = make_blas(pipeline.rank());
    launch.gpu = blas_product_on_gpu(blas, operands, out, scratch);
  }
  launch.cpu = {Compute{[=] { multiply_on_cpu(operands, out); }}};
  pipeline.launch_alone(launch);
}

// On a shared card, waiting peers leave a rank its budget of SMs, but scattered. A cuBLASLt kernel
// may not start in that room, which deadlocks four ranks on an H100. A pipeline always does.
void launch_in_slices(Pipeline& pipeline, const Product& product, const Matrix& sums) {
  for (int first = 0; first < sums.rows; first += kMaxSkinnyRows) {
    const int rows = std::min(kMaxSkinnyRows, sums.rows - first);
    const Product slice{
        product.name + ".slice", {product.input.values.slice_rows(first, rows)}, product.weight};
    Launch launch{.name = slice.name};
    Epilogue store = start_epilogue(launch, Epilogue::Kind::Store, slice);
    store.out = writes(launch, sums.slice_rows(first, rows));
    add_skinny(pipeline, launch, slice, store);
  }
}

// `launch` has declared what the epilogue touches. `sums` may offer a place for a wide product's.
void launch_product(Pipeline& pipeline, Launch& launch, const Product& product,
                    const Epilogue& epilogue, Matrix sums = {}) {
  if (runs_wide(pipeline.rank(), epilogue))
    return add_wide(pipeline, launch, declare_operands(launch, product), epilogue);
  const bool fits_handover = epilogue.is_elementwise() || epilogue.tiles() <= kMaxRowwiseTiles;
  const bool is_skinny = epilogue.rows <= kMaxSkinnyRows;
  if (is_skinny && fits_handover && !epilogue.has_wide_heads()) {
    add_skinny(pipeline, launch, product, epilogue);
    return;
  }
  const ScratchScope scope(pipeline.rank());
  if (sums.empty())
    sums = Matrix::scratch(pipeline.recorder(), DType::F32, epilogue.rows, epilogue.columns);
  if (shares_device(pipeline.rank()) || (is_skinny && epilogue.has_wide_heads())) {
    launch_in_slices(pipeline, product, sums);
  } else {
    launch_blas(pipeline, product, sums);
  }
  const bool is_finished = epilogue.out.data == sums.buffer.data() && epilogue.scale.parts == 0 &&
                           epilogue.is_elementwise();
  if (!is_finished) launch_lone_epilogue(pipeline, launch, {epilogue, reads(launch, sums)});
}

// Launches whatever makes this rank's sums and hands them to an epilogue. `place` is where a Store
// epilogue puts them, and otherwise empty.
using LaunchSums = std::function<void(Launch&, Epilogue, const Matrix& place)>;

// `launch` has declared what the epilogue touches.
void sum_across_ranks(Pipeline& pipeline, Launch& launch, Epilogue epilogue,
                      const LaunchSums& launch_sums) {
  const Workspace& workspace = pipeline.workspace();
  const Communicator* nccl = workspace.nccl_for_sum(epilogue.rows, epilogue.columns);
  if (nccl == nullptr) {
    epilogue.mailbox = workspace.exchange().open(launch, epilogue.rows * epilogue.tiles(),
                                                 sizeof(float) * epilogue.rows * epilogue.columns);
    return launch_sums(launch, epilogue, {});
  }
  const ScratchScope scope(pipeline.rank());
  const Matrix sums =
      Matrix::scratch(pipeline.recorder(), DType::F32, epilogue.rows, epilogue.columns);
  Launch share{.name = launch.name + ".share"};
  launch_sums(share,
              {.dtype = epilogue.dtype,
               .rows = epilogue.rows,
               .columns = epilogue.columns,
               .out = writes(share, sums)},
              sums);
  pipeline.flush();
  nccl->all_reduce(pipeline.recorder(), sums.buffer);
  launch_lone_epilogue(pipeline, launch, {epilogue, reads(launch, sums)});
}

// Enqueues what a weight's format needs first, in scratch, and returns the dense product that is
// left.
Product last_product(Pipeline& pipeline, const Product& product) {
  const Weight& weight = product.weight;
  if (weight.format() == Weight::Format::Dense) return product;
  // Where ranks split the inputs this is a partial sum, which the last product's exchange
  // completes.
  const Matrix reduced = Matrix::scratch(pipeline.recorder(), weight.dtype(),
                                         product.input.values.rows, weight.right().rows);
  project_plain(pipeline, {product.name + ".right", product.input, weight.right()}, reduced);
  return {product.name, {reduced}, weight.values(), product.bias};
}

void project_narrow(Pipeline& pipeline, const Product& product, const Matrix& out,
                    bool applies_gelu) {
  const Product last = last_product(pipeline, product);
  Launch launch{.name = last.name};
  Epilogue epilogue = start_epilogue(launch, Epilogue::Kind::Narrow, last);
  expect_shape(launch.name, "output", out, epilogue.dtype, epilogue.rows, epilogue.columns);
  epilogue.applies_gelu = applies_gelu;
  epilogue.out = writes(launch, out);
  launch_product(pipeline, launch, last, epilogue);
}

}  // namespace

void multiply_on_cpu(const Operands& operands, Strided<float> sums) {
  std::vector<std::vector<float>> input;
  input.reserve(operands.rows);
  for (int row = 0; row < operands.rows; ++row) {
    input.push_back(load_floats(operands.dtype, operands.input.data, operands.input.index(row),
                                operands.depth));
  }
  std::vector<float> weights(operands.depth);
  for (int column = 0; column < operands.columns; ++column) {
    load_floats(operands.dtype, operands.weight.data, operands.weight.index(column), weights);
    for (int row = 0; row < operands.rows; ++row) {
      sums.row(row)[column] = dot(input[row].data(), weights.data(), operands.depth);
    }
  }
}

std::size_t product_handover_words(int sms, int rows) {
  const int skinny = (kMaxRowwiseTiles + sms) * padded_rows(std::min(rows, kMaxSkinnyRows));
  const int wide = sms * std::min(padded_rows(rows), kMostTileRows);
  return std::size_t{kTileColumns} * std::max(skinny, wide);
}

ResidualStream ResidualStream::scratch(Recorder& recorder, DType dtype, int rows, int columns) {
  return {Matrix::scratch(recorder, DType::F32, rows, columns),
          {Matrix::scratch(recorder, dtype, rows, columns),
           Matrix::scratch(recorder, DType::F32, rows, ceil_div(columns, kTileColumns))}};
}

void project_logits(Pipeline& pipeline, const Product& product, const Matrix& logits) {
  const Product last = last_product(pipeline, product);
  Launch launch{.name = last.name};
  Epilogue epilogue = start_epilogue(launch, Epilogue::Kind::Store, last);
  expect_shape(launch.name, "output", logits, DType::F32, epilogue.rows, epilogue.columns);
  epilogue.out = writes(launch, logits);
  launch_product(pipeline, launch, last, epilogue, logits);
}

bool can_project_winners(const Rank& rank, int rows, int columns) {
  return runs_wide(rank, {.rows = rows, .columns = columns});
}

Matrix project_winners(Pipeline& pipeline, const Product& product) {
  const Product last = last_product(pipeline, product);
  Launch launch{.name = last.name};
  Epilogue epilogue = start_epilogue(launch, Epilogue::Kind::Winners, last);
  if (!can_project_winners(pipeline.rank(), epilogue.rows, epilogue.columns))
    fail(ErrorCode::Misuse, "'", launch.name, "' is not a wide product, and so has no winners");
  Matrix winners =
      Matrix::scratch(pipeline.recorder(), DType::I64, epilogue.rows, epilogue.tiles());
  epilogue.out = writes(launch, winners);
  add_wide(pipeline, launch, declare_operands(launch, last), epilogue);
  return winners;
}

void project_swiglu(Pipeline& pipeline, const Product& product, const Matrix& out) {
  const Product last = last_product(pipeline, product);
  Launch launch{.name = last.name};
  Epilogue epilogue = start_epilogue(launch, Epilogue::Kind::Swiglu, last);
  expect_shape(launch.name, "output", out, epilogue.dtype, epilogue.rows, epilogue.columns / 2);
  epilogue.out = writes(launch, out);
  launch_product(pipeline, launch, last, epilogue);
}

void project_plain(Pipeline& pipeline, const Product& product, const Matrix& out) {
  project_narrow(pipeline, product, out, false);
}

void project_gelu(Pipeline& pipeline, const Product& product, const Matrix& out) {
  project_narrow(pipeline, product, out, true);
}

void project_qkv(Pipeline& pipeline, const Product& product, const QkvOutputs& outputs) {
  const Product last = last_product(pipeline, product);
  Launch launch{.name = last.name};
  Epilogue epilogue = start_epilogue(launch, Epilogue::Kind::Rope, last);
  const int head_size = outputs.kv.shape.head_size;
  expect_shape(launch.name, "input", last.input.values, epilogue.dtype, outputs.rows.count,
               last.weight.inputs());
  epilogue.tile_columns = std::max(1, kTileColumns / head_size) * head_size;
  epilogue.rope = {writes(launch, outputs.queries),
                   outputs.queries.columns / head_size,
                   KvPages::declare(launch, outputs.kv, AccessMode::Write),
                   RowPlaces::declare(launch, outputs.rows),
                   launch.reads<float>(outputs.query_gain),
                   launch.reads<float>(outputs.key_gains),
                   launch.reads<float>(outputs.frequencies),
                   outputs.epsilon,
                   outputs.magnitude};
  launch_product(pipeline, launch, last, epilogue);
}

void project_residual(Pipeline& pipeline, const Product& product, const ResidualUpdate& update,
                      ResidualStream& stream) {
  const Product last = last_product(pipeline, product);
  Launch launch{.name = last.name};
  Epilogue epilogue{.kind = Epilogue::Kind::Residual,
                    .dtype = last.weight.dtype(),
                    .rows = last.input.values.rows,
                    .columns = last.weight.outputs(),
                    .bias = launch.reads<float>(last.bias)};
  add_residual(launch, update, stream, epilogue);
  sum_across_ranks(pipeline, launch, epilogue,
                   [&](Launch& sums, Epilogue then, const Matrix& place) {
                     then.scale = last.input.declare_scale(sums);
                     launch_product(pipeline, sums, last, then, place);
                   });
}

void embed(Pipeline& pipeline, const Buffer& tokens, const Matrix& table, int first_token,
           const ResidualUpdate& update, ResidualStream& stream, int token_stride) {
  Launch launch{.name = "embed"};
  Epilogue epilogue{.kind = Epilogue::Kind::Residual,
                    .dtype = table.dtype,
                    .rows = stream.sums.rows,
                    .columns = table.columns};
  add_residual(launch, update, stream, epilogue);
  const Buffer used_tokens = first_of<std::int32_t>(tokens, (epilogue.rows - 1) * token_stride + 1);
  sum_across_ranks(pipeline, launch, epilogue,
                   [&](Launch& sums, const Epilogue& then, const Matrix&) {
                     launch_lone_epilogue(pipeline, sums,
                                          {then,
                                           reads(sums, table),
                                           {sums.reads<std::int32_t>(used_tokens), token_stride},
                                           first_token,
                                           table.rows});
                   });
}

void all_reduce(Recorder& recorder, const Workspace& workspace, const Matrix& values) {
  Launch launch{.name = "all_reduce"};
  expect_shape(launch.name, "input", values, DType::F32, values.rows, values.columns);
  const Epilogue epilogue{
      .rows = values.rows, .columns = values.columns, .out = writes(launch, values)};
  run_pipeline(recorder, workspace, [&](Pipeline& pipeline) {
    sum_across_ranks(pipeline, launch, epilogue,
                     [&](Launch& sums, const Epilogue& then, const Matrix&) {
                       launch_lone_epilogue(pipeline, sums, {then, reads(sums, values)});
                     });
  });
}

}  // namespace draftgraph::kernels
