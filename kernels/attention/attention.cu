// Attention for a prompt's many rows, where arithmetic is the limit. A block takes 64 queries of
// one KV head, 16 for each warp, through all their keys.
#include "attention/warp_attention.cuh"
#include "core/gpu_code.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kQueries = kWarps * 16;

template <int kSize>
using PromptTile = KvTile<kSize, 64>;

// Keys without a block, and columns past the head's size, are zero.
template <typename T, typename Tile>
__device__ void load_tile(const Attention& attention, const Tile& tile, int slot, int kv_head,
                          int first_key) {
  constexpr int kChunks = Tile::kSize / 8;
  constexpr int kRowsPerPass = kThreads / kChunks;
  const KvPages& kv = attention.kv;
  const int chunk = thread_index() % kChunks;
  const int column = chunk * 8;
  std::ptrdiff_t pages[Tile::kPages];
#pragma unroll
  for (int i = 0; i < Tile::kPages; ++i) {  // all lookups first, so that they overlap
    pages[i] = kv.key_offset(slot, first_key + i * kPageTokens, attention.layer, kv_head);
  }
#pragma unroll
  for (int pass = 0; pass < Tile::kKeys; pass += kRowsPerPass) {
    const int row = pass + thread_index() / kChunks;
    const std::ptrdiff_t page = pages[pass / kPageTokens];
    const bool real = page >= 0 && column < kv.shape.head_size;
    const T* key = static_cast<const T*>(kv.pool) +
                   (real ? page + row % kPageTokens * kv.shape.token_elements() + column : 0);
    copy_async(tile.key(row, chunk), key, real ? 16 : 0);
    copy_async(tile.value(row, chunk), key + kv.shape.page_elements(), real ? 16 : 0);
  }
}

// The grid is (KV head x query tile, sequence). The last queries see the most, so they start first.
template <typename T, typename Tile>
__global__ void __launch_bounds__(kThreads, 3)
    prompt_attention_kernel(const __grid_constant__ Attention attention) {
  extern __shared__ __align__(1024) char tiles[];
  let_next_launch_start();
  wait_for_previous_launch();
  const int heads = attention.kv.shape.heads;
  QueryTile queries{static_cast<int>(blockIdx.y), block_index() % heads,
                    (block_count() - 1 - block_index()) / heads * kQueries};
  const Span span = attention.spans[queries.sequence];
  const int end = queries.length(attention, span, kQueries);
  const auto buffer = [&](int which) { return Tile{shared_address(tiles) + which * Tile::kBytes}; };

  if (end > 0) load_tile<T>(attention, buffer(0), span.slot, queries.kv_head, 0);
  queries.first += warp_index() * 16;
  WarpAttention<T, Tile, Tile::kSize> warp(attention, span, queries, 0);
  for (int key = 0, which = 0; key < end; key += Tile::kKeys, which ^= 1) {
    wait_for_copies();
    __syncthreads();  // this tile has landed, and the other is free
    if (key + Tile::kKeys < end) {
      load_tile<T>(attention, buffer(which ^ 1), span.slot, queries.kv_head, key + Tile::kKeys);
    }
    warp.add_tile(buffer(which), key);
  }
  warp.store(kWholeContext);
}

template <typename T, typename Tile>
GpuCode attention_code(const Rank& rank, const Attention& attention) {
  const dim3 blocks(attention.kv.shape.heads * attention.query_tiles(kQueries),
                    attention.sequences);
  return kernel_code(rank, prompt_attention_kernel<T, Tile>, {blocks, kThreads, 2 * Tile::kBytes},
                     attention);
}

}  // namespace

GpuCode prompt_attention_on_gpu(const Rank& rank, const Attention& attention) {
  const int size = attention.kv.shape.head_size;
  if (!attention.kv.shape.suits_gpu()) return refuse_head_size(size);
  return for_element(attention.dtype, [&](auto element) {
    using T = decltype(element);
    return size <= 64 ? attention_code<T, PromptTile<64>>(rank, attention)
                      : attention_code<T, PromptTile<kMaxGpuHeadSize>>(rank, attention);
  });
}

}  // namespace draftgraph::kernels
