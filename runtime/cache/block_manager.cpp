#include "draftgraph/block_manager.hpp"

#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "cache/block_index.hpp"
#include "cache/block_pools.hpp"
#include "common/limits.hpp"
#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

constexpr int kMaxBlocks = 1 << 27;  // of a tier
constexpr int kMaxLookahead = 64;

void check(const BlockManagerOptions& options) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  expect_within("the layer count", options.shape.layers, 1, kMaxLayers);
  expect_within("the outer size", options.shape.outer, 1, kLargest);
  expect_within("the page size", options.shape.page_size, 1, kLargest);
  expect_within("the inner size", options.shape.inner, 1, kLargest);
  expect_within("the count of host blocks", options.host_blocks, 0, kMaxBlocks);
  expect_within("the count of device blocks", options.device_blocks, 0, kMaxBlocks);
}

void check(const Prefix& prefix) { expect_within("lookahead", prefix.lookahead, 0, kMaxLookahead); }

// Apart from the pools, since a sleep asks it about memory that may have outlived the manager.
struct Books {
  explicit Books(const BlockManagerOptions& options)
      : index(options.host_blocks, options.device_blocks, options.shape.page_size) {}

  std::vector<bool> device_blocks_in_use() {
    const std::scoped_lock lock(mutex);
    std::vector<bool> in_use(index.size(Tier::Device));
    for (int i = 0; i < std::ssize(in_use); ++i) in_use[i] = !index.is_free({Tier::Device, i});
    return in_use;
  }

  std::mutex mutex;
  std::condition_variable released;
  BlockIndex index;
};

}  // namespace

class BlockManager::State {
 public:
  State(Rank& rank, const BlockManagerOptions& options)
      : books(std::make_shared<Books>(options)),
        pools(rank, options, [held = books] { return held->device_blocks_in_use(); }) {}

  // The moves are made under the lock, so that nobody finds a block that is on its way.
  BlockIndex::Claim claim(Tier tier, const Prefix& prefix, int count, StreamView stream,
                          Patience patience) {
    pools.memory(tier);
    pools.expect_can_move(stream);
    if (tier == Tier::Device) pools.expect_can_evict();
    check(prefix);
    expect_within("the block count", count, 0, std::numeric_limits<int>::max());
    expect_within<Patience::rep>("the patience in ms", patience.count(), 0, 86'400'000);
    BlockIndex& index = books->index;
    std::unique_lock lock(books->mutex);
    const auto has_room = [&] { return index.room(tier, prefix, count) >= count; };
    if (count > index.size(tier) || !books->released.wait_for(lock, patience, has_room)) {
      fail(ErrorCode::OutOfMemory, count, " ", name_of(tier), " blocks are needed, but ",
           index.room(tier, prefix, count), " of the ", index.size(tier), " are free");
    }
    BlockIndex::Claim claim = index.claim(tier, prefix, count);
    try {
      pools.move(stream, Tier::Device, Tier::Host, claim.to_device);
      pools.move(stream, Tier::Device, Tier::Host, claim.swaps, true);
      pools.move(stream, Tier::Host, Tier::Device, claim.to_host);
    } catch (...) {
      index.abandon(claim);
      throw;
    }
    if (claim.found > 0) books->released.notify_all();
    return claim;
  }

  std::shared_ptr<Books> books;
  BlockPools pools;
};

// Refuses another manager's block, and one that comes twice. A copy waits for this, so it is quick.
class BlockManager::RollCall {
 public:
  explicit RollCall(const State& manager) : manager_(&manager) {
    for (const Tier tier : {Tier::Host, Tier::Device}) {
      seen_[static_cast<int>(tier)].resize(manager.books->index.size(tier));
    }
  }

  BlockPlace call(const Block& block) {
    if (!block.hold_ || block.manager_ != manager_) refuse(block, "is not this manager's");
    auto seen = seen_[static_cast<int>(block.tier())][block.pool_index()];
    if (seen) refuse(block, "is given twice");
    seen = true;
    return {block.tier(), block.pool_index()};
  }

 private:
  [[noreturn, gnu::noinline]] static void refuse(const Block& block, const char* reason) {
    fail(ErrorCode::Misuse, name_of(block.tier()), " block ", block.pool_index(), " ", reason);
  }

  const State* manager_;
  std::array<std::vector<bool>, 2> seen_;
};

struct Block::Hold {
  Hold(std::shared_ptr<BlockManager::State> its_manager, BlockPlace its_place)
      : manager(std::move(its_manager)), place(its_place) {}
  ~Hold() {
    const std::scoped_lock lock(manager->books->mutex);
    manager->books->index.release(place);
    manager->books->released.notify_all();
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  std::shared_ptr<BlockManager::State> manager;
  BlockPlace place;
};

Block::Block(std::shared_ptr<Hold> hold)
    : hold_(std::move(hold)),
      manager_(hold_->manager.get()),
      index_(hold_->place.index),
      tier_(hold_->place.tier) {}

Tensor Block::tensor() const {
  const BlockPools& pools = hold_->manager->pools;
  const auto [layers, outer, page_size, inner, type] = pools.shape();
  const Buffer bytes =
      pools.memory(tier()).slice(pool_index() * pools.stride(), pools.block_bytes());
  return {BufferOrigin::held_by(bytes, hold_), type, {1, layers, outer, page_size, inner}};
}

Tensor Block::layer(int layer) const {
  Tensor part = tensor();
  const std::int64_t layers = std::exchange(part.shape[1], 1);
  if (layer < 0 || layer >= layers) {
    fail(ErrorCode::InvalidInput, "there is no layer ", layer, "; the layer count is ", layers);
  }
  const std::size_t bytes = part.buffer.size() / layers;
  part.buffer = part.buffer.slice(layer * bytes, bytes);
  return part;
}

BlockManager::BlockManager(Rank& rank, const BlockManagerOptions& options) {
  check(options);
  state_ = std::make_shared<State>(rank, options);
}

std::vector<Block> BlockManager::hold(Tier tier, const std::vector<int>& indices) const {
  std::vector<Block> blocks;
  blocks.reserve(indices.size());
  for (const int index : indices) {
    blocks.push_back(Block(std::make_shared<Block::Hold>(state_, BlockPlace{tier, index})));
  }
  return blocks;
}

std::vector<Block> BlockManager::allocate(Tier tier, int count, StreamView stream,
                                          Patience patience) {
  return hold(tier, state_->claim(tier, {}, count, stream, patience).blocks);
}

Lease BlockManager::lease(const Prefix& prefix, int count, StreamView stream, Patience patience) {
  const BlockIndex::Claim claim = state_->claim(Tier::Device, prefix, count, stream, patience);
  return {hold(Tier::Device, claim.blocks), claim.found * state_->pools.shape().page_size};
}

bool BlockManager::has_room(const Prefix& prefix, int count) const {
  check(prefix);
  const std::scoped_lock lock(state_->books->mutex);
  return state_->books->index.room(Tier::Device, prefix, count) >= count;
}

void BlockManager::publish(const Prefix& prefix, std::span<const Block> blocks) {
  check(prefix);
  std::vector<BlockPlace> places;
  places.reserve(blocks.size());
  RollCall roll(*state_);
  const std::scoped_lock lock(state_->books->mutex);
  for (const Block& block : blocks) places.push_back(roll.call(block));
  state_->books->index.publish(prefix, places);
  state_->books->released.notify_all();  // a lease that waits may now share them
}

void BlockManager::forget_prefixes() {
  const std::scoped_lock lock(state_->books->mutex);
  state_->books->index.forget_all();
}

void BlockManager::copy(std::span<const Block> from, std::span<const Block> to, StreamView stream) {
  if (from.size() != to.size()) {
    fail(ErrorCode::InvalidInput, from.size(), " blocks cannot be copied to ", to.size());
  }
  state_->pools.expect_can_move(stream);
  std::vector<kernels::BlockMove> moves(to.size());
  RollCall roll(*state_);
  std::unique_lock lock(state_->books->mutex);
  const BlockIndex& index = state_->books->index;
  for (std::size_t i = 0; i < to.size(); ++i) {
    const BlockPlace source = roll.call(from[i]);
    const BlockPlace target = roll.call(to[i]);
    if (source.tier != from[0].tier() || target.tier != to[0].tier()) {
      fail(ErrorCode::InvalidInput, "a list of blocks to copy must be of one tier");
    }
    if (index.is_published(target)) {
      fail(ErrorCode::Misuse, "block ", target.index, " holds a prefix that others may share");
    }
    moves[i] = {target.index, source.index};
  }
  lock.unlock();
  if (!moves.empty()) state_->pools.move(stream, to[0].tier(), from[0].tier(), moves);
}

BlockCounts BlockManager::counts() const {
  const std::scoped_lock lock(state_->books->mutex);
  return state_->books->index.counts();
}

Buffer BlockManager::pool(Tier tier) const { return state_->pools.memory(tier); }
std::size_t BlockManager::block_stride() const noexcept { return state_->pools.stride(); }

}  // namespace draftgraph
