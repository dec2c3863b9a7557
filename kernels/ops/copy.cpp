#include "ops/copy.hpp"

#include <cstring>

#include "support/portable.hpp"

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
                   std::span<const BlockMove> moves) {
  Launch launch{.name = "copy_blocks"};
  launch.graph_bytes += sizeof(BlockCopy);
  launch.accesses.reserve(2 * moves.size());
  BlockCopy copy{to.data(), from.data(), block_bytes};
  for (const BlockMove& move : moves) {
    launch.writes(to.slice(move.to * block_bytes, block_bytes));
    launch.reads(from.slice(move.from * block_bytes, block_bytes));
    copy.moves.at(copy.count++) = move;
  }
  if constexpr (kHasCuda) launch.gpu = block_copy_on_gpu(rank, copy);
  launch.cpu = {Compute{[copy] {
    for (const BlockMove& move : std::span(copy.moves).first(copy.count)) {
      std::memcpy(copy.to + move.to * copy.block_bytes, copy.from + move.from * copy.block_bytes,
                  copy.block_bytes);
    }
  }}};
  return launch;
}

void load_block_copy(const Rank& rank) {
  rank.driver()->prime(rank.stream(), copy_blocks(rank, {}, {}, 0, {}));
}

}  // namespace draftgraph::kernels
