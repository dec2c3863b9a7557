// Attention for a prompt's many rows, on any card and pages. A block takes one item, with
// 16 of its queries in each warp, through all their keys.
#include "attention/warp_attention.cuh"
#include "core/gpu_code.cuh"
#include "core/hopper.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = kPromptQueries / 16;
constexpr int kThreads = kWarps * kWarpSize;

template <typename T, typename Tile>
__global__ void __launch_bounds__(kThreads, Tile::kSize <= 64 ? 2 : 1)
    prompt_attention_kernel(const __grid_constant__ Attention attention) {
  extern __shared__ __align__(1024) char tiles[];
  constexpr int kRowsEach = Tile::kKeys / kWarps;
  let_next_launch_start();
  wait_for_previous_launch();
  const Piece piece = attention.pieces[block_index()];
  if (piece.queries.count == 0) return;

  const auto buffer = [&](int which) { return Tile{shared_address(tiles) + which * Tile::kBytes}; };
  const KvGather gather(attention.kv, piece.queries.kv_head);
  const int first_row = warp_index() * kRowsEach;
  const auto look_up = [&](int key) {
    return attention.kv.table.find(piece.slot, key + first_row + lane_index() % kRowsEach);
  };
  if (piece.begin < piece.end) gather.start<kRowsEach>(buffer(0), first_row, look_up(piece.begin));
  TokenPlace next = look_up(piece.begin + Tile::kKeys);
  WarpAttention<T, Tile, Tile::kSize> warp(attention, piece.queries, warp_index() * 16, 0);
  warp.load_queries();
  for (int key = piece.begin, which = 0; key < piece.end; key += Tile::kKeys, which ^= 1) {
    wait_for_copies();
    __syncthreads();  // this tile has landed, and the other is free
    if (key + Tile::kKeys < piece.end) gather.start<kRowsEach>(buffer(which ^ 1), first_row, next);
    next = look_up(key + 2 * Tile::kKeys);
    warp.add_tile(buffer(which), key);
  }
  warp.store(kNotSplit);
}

template <int kSize>
GpuCode attention_code(const Rank& rank, const Attention& attention, int blocks) {
  using Tile = KvTile<kSize, prompt_tile_keys(kSize)>;
  return for_element(attention.dtype, [&](auto element) {
    return kernel_code(rank, prompt_attention_kernel<decltype(element), Tile>,
                       {dim3(blocks), kThreads, 2 * Tile::kBytes}, attention);
  });
}

}  // namespace

GpuCode prompt_attention_on_gpu(const Rank& rank, const Attention& attention,
                                const TensorView& pages, int blocks) {
  if (const std::string refusal = attention.kv.shape.gpu_refusal(); !refusal.empty())
    return refused_on_gpu(refusal);
  const int size = padded_head_size(attention.kv.shape.head_size);
  if (size == 256) return attention_code<256>(rank, attention, blocks);
  GpuCode general =
      (size == 64 ? attention_code<64> : attention_code<128>)(rank, attention, blocks);
  if (!has_wgmma(rank)) return general;
  // Both are primed, since other pages may be attached after that.
  const GpuCode hopper = hopper_prompt_on_gpu(rank, attention, pages, blocks);
  return {(pages.data != nullptr ? hopper : general).enqueue, [=](StreamView stream) {
            general.prime(stream);
            hopper.prime(stream);
          }};
}

}  // namespace draftgraph::kernels
