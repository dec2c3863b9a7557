// Copies between pinned host memory and a device, as launches.
#pragma once

#include <array>
#include <span>

#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// On a copy engine, so it takes no SM.
Launch copy_by_engine(const Buffer& to, const Buffer& from);

struct BlockMove {
  std::int32_t to = 0;
  std::int32_t from = 0;
};

// The moves are kernel arguments, of which CUDA takes 32 KB.
inline constexpr std::size_t kMaxBlockMoves = 4000;
inline constexpr std::size_t kBlockAlignment = 16;

// Blocks of two pools, by a kernel: a copy engine spends longer starting a small block than on its
// bytes. The pools and `block_bytes` keep to kBlockAlignment. With `swaps`, each pair trades
// contents.
Launch copy_blocks(const Rank& rank, const Buffer& to, const Buffer& from, std::size_t block_bytes,
                   std::span<const BlockMove> moves, bool swaps = false);

// Loading that kernel on first use could wait for a peer that is waiting for this rank.
void load_block_copy(const Rank& rank);

// ---- Between copy.cpp and copy.cu.

struct BlockCopy {
  std::byte* to = nullptr;
  std::byte* from = nullptr;
  std::size_t block_bytes = 0;
  bool swaps = false;
  int count = 0;
  std::array<BlockMove, kMaxBlockMoves> moves{};
};

GpuCode engine_copy_on_gpu(void* to, const void* from, std::size_t bytes);
GpuCode block_copy_on_gpu(const Rank& rank, const BlockCopy& copy);

}  // namespace draftgraph::kernels
