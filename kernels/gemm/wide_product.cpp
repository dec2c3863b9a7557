#include "gemm/wide_product.hpp"

#include <bit>

namespace draftgraph::kernels {

namespace {

// Whether each four columns can be read and written at once, and a tile is one head or two.
bool is_regular(const Epilogue& epilogue) {
  const auto is_aligned = [](const auto& rows) {
    return std::bit_cast<std::uintptr_t>(rows.data) % 16 == 0 && rows.stride % 4 == 0;
  };
  const int head_size = epilogue.rope.kv.shape.head_size;
  if (epilogue.kind == Epilogue::Kind::Rope && head_size != 64 && head_size != 128) return false;
  const ResidualEpilogue& stream = epilogue.residual;
  return epilogue.columns % 4 == 0 && is_aligned(epilogue.out) && is_aligned(stream.residual) &&
         is_aligned(stream.scaled) && is_aligned(stream.tap) && is_aligned(epilogue.rope.queries);
}

}  // namespace

bool runs_wide(const Rank& rank, const Epilogue& epilogue) {
  return prefers_wide(rank, epilogue.rows) && is_regular(epilogue);
}

void add_wide(Pipeline& pipeline, Launch& launch, const Operands& operands,
              const Epilogue& epilogue) {
  const Workspace& workspace = pipeline.workspace();
  const WideTiling tiling =
      tile_wide_product(operands.rows, epilogue.tiles(), ceil_div(operands.depth, kStepDepth),
                        pipeline.rank().sm_budget());
  const std::size_t parts = std::size_t{kClusterBlocks} * tiling.split_pairs * tiling.splits;
  const Buffer handover =
      first_of<std::uint32_t>(workspace.handover(), parts * tiling.tile_rows * kTileColumns);
  const WideProduct product{epilogue, tiling, launch.writes<std::uint32_t>(handover)};
  apply_epilogue_on_cpu(launch, workspace.exchange(), epilogue,
                        [operands](Strided<float> sums) { multiply_on_cpu(operands, sums); });
  pipeline.add(launch, {StageArguments::of(StageKind::WideProduct, product), wide_kernel(),
                        operands.dtype, operands.views(tiling.tile_rows)});
}

}  // namespace draftgraph::kernels
