#include "core/copy.hpp"

#include <algorithm>
#include <cstring>

#include "core/portable.hpp"

namespace draftgraph::kernels {

Launch copy_by_engine(const Buffer& to, const Buffer& from) {
  Launch launch{.name = "copy_by_engine", .is_copy = true};
  const std::size_t bytes = from.size();
  void* const target = launch.writes(to.slice(0, bytes));
  const void* const source = launch.reads(from);
  if constexpr (kHasCuda) launch.gpu = engine_copy_on_gpu(target, source, bytes);
  launch.cpu = {Compute{[=] { std::memcpy(target, source, bytes); }}};
  return launch;
}

Launch copy_blocks(const Rank& rank, const Buffer& to, const Buffer& from, std::size_t block_bytes,
                   std::span<const BlockMove> moves, bool swaps) {
  Launch launch{.name = "copy_blocks"};
  launch.graph_bytes += sizeof(BlockCopy);
  launch.accesses.reserve(2 * moves.size());
  BlockCopy copy{to.data(), from.data(), block_bytes, swaps};
  for (const BlockMove& move : moves) {
    launch.writes(to.slice(move.to * block_bytes, block_bytes));
    launch.declare(from.slice(move.from * block_bytes, block_bytes),
                   swaps ? AccessMode::Write : AccessMode::Read);
    copy.moves.at(copy.count++) = move;
  }
  if constexpr (kHasCuda) launch.gpu = block_copy_on_gpu(rank, copy);
  launch.cpu = {Compute{[copy] {
    for (const BlockMove& move : std::span(copy.moves).first(copy.count)) {
      std::byte* const target = copy.to + move.to * copy.block_bytes;
      std::byte* const source = copy.from + move.from * copy.block_bytes;
      if (copy.swaps) {
        std::swap_ranges(source, source + copy.block_bytes, target);
      } else {
        std::copy_n(source, copy.block_bytes, target);
      }
    }
  }}};
  return launch;
}

void load_block_copy(const Rank& rank) {
  rank.driver()->prime(rank.stream(), copy_blocks(rank, {}, {}, 0, {}));
}

}  // namespace draftgraph::kernels
