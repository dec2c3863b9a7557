#include "cache/block_pools.hpp"

#include <algorithm>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

std::vector<Buffer> runs_in_use(const Buffer& pool, std::size_t stride,
                                const std::vector<bool>& holds_data) {
  std::vector<Buffer> runs;
  for (auto end = holds_data.begin(); end != holds_data.end();) {
    const auto first = std::find(end, holds_data.end(), true);
    end = std::find(first, holds_data.end(), false);
    if (first == end) break;
    runs.push_back(pool.slice((first - holds_data.begin()) * stride, (end - first) * stride));
  }
  return runs;
}

void expect_awake(const Buffer& pool) {
  if (!pool.is_asleep()) return;
  fail(ErrorCode::Misuse, "the device's blocks are asleep; wake them first [stale-pointer]");
}

}  // namespace

std::string_view name_of(Tier tier) { return tier == Tier::Host ? "host" : "device"; }

BlockPools::BlockPools(Rank& rank, const BlockManagerOptions& options,
                       const std::function<std::vector<bool>()>& holds_data)
    : rank_(rank.shared_from_this()),
      shape_(options.shape),
      block_bytes_(count_bytes("a block", shape_.type,
                               {shape_.layers, shape_.outer, shape_.page_size, shape_.inner})),
      stride_(round_up(block_bytes_, kernels::kBlockAlignment)) {
  const auto pool_bytes = [&](int blocks) {
    return count_bytes("a pool", {}, {blocks, static_cast<std::int64_t>(stride_)});
  };
  const std::size_t bytes = pool_bytes(options.device_blocks);
  const auto in_use = [holds_data, stride = stride_](const Buffer& pool) {
    return runs_in_use(pool, stride, holds_data());
  };
  memory_ = {rank.allocate(pool_bytes(options.host_blocks), MemoryKind::Pinned),
             options.space ? options.space->allocate_pool(bytes, Purpose::Kv, in_use)
                           : rank.allocate(bytes, MemoryKind::Device, Purpose::Kv)};
  kernels::load_block_copy(rank);
}

const Buffer& BlockPools::memory(Tier tier) const {
  const Buffer& pool = memory_.at(static_cast<std::size_t>(tier));
  if (!pool.empty()) return pool;
  fail(ErrorCode::Misuse, "there is no ", name_of(tier), " tier; give the manager a count of ",
       name_of(tier), " blocks");
}

void BlockPools::expect_can_move(StreamView stream) const {
  refuse_during_capture("taking or copying blocks");
  if (stream.device != rank_->device()) {
    fail(ErrorCode::Misuse, "the blocks are on device ", rank_->device(),
         ", but the stream is on device ", stream.device, " [wrong-device]");
  }
  if (rank_->driver()->is_capturing(stream)) {
    fail(ErrorCode::Misuse, "blocks cannot be taken or copied on a stream that is being captured, ",
         "since every replay would repeat it [frozen-value]");
  }
}

void BlockPools::expect_can_evict() const {
  if (!memory_.front().empty()) expect_awake(memory_.back());
}

// Not through a Recorder, which is for one thread at a time.
void BlockPools::move(StreamView stream, Tier to, Tier from,
                      std::span<const kernels::BlockMove> moves, bool swaps) const {
  if (moves.empty()) return;
  for (const Tier tier : {to, from}) expect_awake(memory(tier));
  Driver& driver = *rank_->driver();
  try {
    // The first launch is short, so that the device does not wait while a long one is made.
    for (std::size_t count = kernels::kMaxBlockMoves / 32; !moves.empty();) {
      const auto some = moves.first(std::min(count, moves.size()));
      driver.launch(stream,
                    kernels::copy_blocks(*rank_, memory(to), memory(from), stride_, some, swaps));
      moves = moves.subspan(some.size());
      count = std::min(4 * count, kernels::kMaxBlockMoves);
    }
    driver.synchronize(stream);
  } catch (...) {
    driver.synchronize_device(stream.device);  // the blocks may be reused straight away
    throw;
  }
}

}  // namespace draftgraph
