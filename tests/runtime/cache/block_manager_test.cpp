#include "draftgraph/block_manager.hpp"

#include <future>
#include <numeric>

#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"
#include "runtime/memory/tensors.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using Tokens = std::vector<std::int32_t>;

constexpr int kPage = 4;

Tokens counting(int first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

class BlockManagerTest : public OneRankTest {
 protected:
  BlockManager make(int host, int device, const std::optional<SwapSpace>& space = {}) {
    return {rank(), {{5, 2, kPage, 13, ElementType::named("fp32")}, host, device, space}};
  }
  StreamView stream() { return rank().stream(); }

  void fill(const Block& block, unsigned seed) {
    const Buffer memory = block.tensor().buffer;
    upload_all(rank(), memory, random_bytes(memory.size(), seed));
  }
  bool holds(const Block& block, unsigned seed) {
    const Buffer memory = block.tensor().buffer;
    return bytes_in(rank(), memory) == random_bytes(memory.size(), seed);
  }

  // Leases the pages of `tokens`, checks those that were found, and fills and publishes the rest.
  Lease serve(BlockManager& manager, const Tokens& tokens, const char* identity = "pair") {
    const int pages = static_cast<int>(tokens.size()) / kPage;
    Lease lease = manager.lease({identity, tokens}, pages, stream());
    for (int page = 0; page < pages; ++page) {
      const unsigned seed = tokens[static_cast<std::size_t>(page) * kPage];
      if (page * kPage >= lease.cached_tokens) fill(lease.blocks[page], seed);
      EXPECT_TRUE(holds(lease.blocks[page], seed)) << "page " << page;
    }
    manager.publish({identity, tokens}, lease.blocks);
    return lease;
  }
};
DRAFTGRAPH_TEST_ON(BlockManagerTest, Backend::CpuModel, Backend::OneGpu);

TEST_P(BlockManagerTest, BlocksAreDistinctZeroedAndComeBackWithTheirLastView) {
  BlockManager manager = make(3, 5);
  std::vector<Block> blocks = manager.allocate(Tier::Device, 5, stream());
  std::set<int> indices;
  for (const Block& block : blocks) {
    indices.insert(block.pool_index());
    EXPECT_EQ(bytes_in(rank(), block.tensor().buffer), Bytes(2080));
  }
  EXPECT_THAT(indices, testing::ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(blocks[0].tensor().shape, testing::ElementsAre(1, 5, 2, 4, 13));
  Tensor layer = blocks[2].layer(4);
  EXPECT_THAT(layer.shape, testing::ElementsAre(1, 1, 2, 4, 13));
  EXPECT_EQ(layer.buffer.data(), blocks[2].tensor().buffer.data() + 1664);
  blocks.clear();
  EXPECT_EQ(manager.counts(), (BlockCounts{{3, 0, 0}, {4, 0, 1}}));
  layer = {};
  EXPECT_EQ(manager.counts().device.free, 5);
}

TEST_P(BlockManagerTest, CopiesBetweenTiersAreExactAtAwkwardSizes) {
  // The last has more blocks than one launch takes.
  for (const auto& [shape, count] :
       {std::pair(BlockShape{5, 2, 4, 13, ElementType::named("fp32")}, 7),
        {{3, 1, 7, 1001, ElementType::named("u8")}, 7},
        {{1, 1, 1, 3, ElementType::named("fp8")}, 7000}}) {
    BlockManager manager(rank(), {shape, 2 * count, count});
    const std::vector<Block> sent = manager.allocate(Tier::Host, count, stream());
    const std::vector<Block> back = manager.allocate(Tier::Host, count, stream());
    std::vector<Block> between = manager.allocate(Tier::Device, count, stream());
    std::ranges::shuffle(between, std::mt19937(count));
    for (int i = 0; i < count; ++i) fill(sent[i], i);
    manager.copy(sent, between, stream());
    manager.copy(between, back, stream());
    for (int i = 0; i < count; ++i) ASSERT_TRUE(holds(between[i], i) && holds(back[i], i)) << i;
  }
}

TEST_P(BlockManagerTest, RefusalsAreTypedAndChangeNothing) {
  BlockManager manager = make(0, 4);
  serve(manager, counting(0, 4));
  const std::vector<Block> held = serve(manager, counting(10, 4)).blocks;
  const std::vector<Block> foreign = make(0, 1).allocate(Tier::Device, 1, stream());
  const std::vector<Block> spare = manager.allocate(Tier::Device, 1, stream());
  const BlockCounts before = manager.counts();
  EXPECT_THAT([&] { manager.allocate(Tier::Device, 3, stream()); },
              fails_with(ErrorCode::OutOfMemory, "2 of the 4 are free"));
  EXPECT_THAT([&] { manager.allocate(Tier::Device, 5, stream(), 1h); },
              fails_with(ErrorCode::OutOfMemory, "5 device blocks"));
  EXPECT_THAT([&] { manager.allocate(Tier::Host, 1, stream()); },
              fails_with(ErrorCode::Misuse, "no host tier"));
  EXPECT_THAT([&] { manager.allocate(Tier::Device, -1, stream()); },
              fails_with(ErrorCode::InvalidInput, "not -1"));
  EXPECT_THAT([&] { held[0].layer(5); }, fails_with(ErrorCode::InvalidInput, "no layer 5"));
  EXPECT_THAT([&] { ElementType::named("fp64"); }, fails_with(ErrorCode::InvalidInput, "'fp64'"));
  EXPECT_THAT([&] { manager.copy(held, foreign, stream()); },
              fails_with(ErrorCode::Misuse, "not this manager's"));
  EXPECT_THAT([&] { manager.copy(spare, spare, stream()); },
              fails_with(ErrorCode::Misuse, "twice"));
  EXPECT_THAT([&] { manager.copy(spare, held, stream()); }, fails_with(ErrorCode::Misuse, "share"));
  EXPECT_THAT(
      [&] {
        CaptureContext(rank()).capture(stream(),
                                       [&] { manager.allocate(Tier::Device, 1, stream()); });
      },
      fails_with(ErrorCode::Misuse, "[unsafe-call]"));
  EXPECT_EQ(manager.counts(), before);
}

TEST_P(BlockManagerTest, FullPoolWaitsForABlockIfAskedTo) {
  BlockManager manager = make(0, 1);
  std::vector<Block> held = manager.allocate(Tier::Device, 1, stream());
  EXPECT_THAT([&] { manager.allocate(Tier::Device, 1, stream(), 10ms); },
              fails_with(ErrorCode::OutOfMemory, "0 of the 1"));
  auto waiter = std::async([&] { return manager.allocate(Tier::Device, 1, stream(), 60s); });
  EXPECT_EQ(waiter.wait_for(20ms), std::future_status::timeout);
  held.clear();
  EXPECT_EQ(waiter.get().size(), 1);
}

TEST_P(BlockManagerTest, FullBlocksAreFoundByTheirWholePrefixAndIdentity) {
  BlockManager manager = make(0, 16);
  const Lease first = serve(manager, counting(0, 11));
  const Lease second = serve(manager, counting(0, 12));
  EXPECT_EQ(second.cached_tokens, 8);
  EXPECT_EQ(second.blocks[1].pool_index(), first.blocks[1].pool_index());
  EXPECT_EQ(manager.counts().device.held, 3);
  EXPECT_EQ(serve(manager, counting(0, 12), "another pair").cached_tokens, 0);
  EXPECT_EQ(serve(manager, counting(4, 8)).cached_tokens, 0);
  EXPECT_EQ(serve(manager, {0, 1, 2, 3, 4, 5, 6, 99, 8, 9, 10, 11}).cached_tokens, 4);
  manager.forget_prefixes();
  EXPECT_EQ(manager.counts().device, (TierCounts{13, 0, 3}));
  EXPECT_EQ(serve(manager, counting(0, 12)).cached_tokens, 0);
}

TEST_P(BlockManagerTest, WithLookaheadABlockAlsoDependsOnTheNextToken) {
  BlockManager manager = make(0, 8);
  const auto cached = [&](const Tokens& tokens) {
    const Lease lease = manager.lease({"eagle", tokens, 1}, 2, stream());
    manager.publish({"eagle", tokens, 1}, lease.blocks);
    return lease.cached_tokens;
  };
  EXPECT_EQ(cached(counting(0, 9)), 0);
  EXPECT_EQ(cached(counting(0, 9)), 8);
  EXPECT_EQ(cached(counting(0, 8)), 4);
  EXPECT_EQ(cached({0, 1, 2, 3, 4, 5, 6, 7, 99}), 4);
  EXPECT_EQ(cached({0, 1, 2, 3, 99, 5, 6, 7, 8}), 0);
}

TEST_P(BlockManagerTest, LeastRecentlyUsedGoesFirstAndFromItsEnd) {
  for (const bool lets_go_backwards : {false, true}) {
    BlockManager manager = make(0, 4);
    Lease older = serve(manager, counting(0, 8));
    Lease newer = serve(manager, counting(100, 8));
    if (lets_go_backwards) std::ranges::reverse(newer.blocks);
    newer = {};
    older = {};  // which makes it the one used last
    manager.allocate(Tier::Device, 1, stream());
    EXPECT_EQ(serve(manager, counting(0, 8)).cached_tokens, 8);
    EXPECT_EQ(serve(manager, counting(100, 8)).cached_tokens, 4);
  }
}

TEST_P(BlockManagerTest, EvictedBlocksComeBackFromTheHostUntilThatIsFullToo) {
  BlockManager manager = make(4, 2);
  for (const int first : {0, 100}) serve(manager, counting(first, 8));
  EXPECT_EQ(manager.counts(), (BlockCounts{{2, 2, 0}, {0, 2, 0}, 2, 0}));
  EXPECT_EQ(serve(manager, counting(0, 8)).cached_tokens, 8);
  EXPECT_EQ(manager.counts(), (BlockCounts{{2, 2, 0}, {0, 2, 0}, 4, 2}));
  for (const int first : {200, 300}) serve(manager, counting(first, 8));
  EXPECT_EQ(serve(manager, counting(0, 8)).cached_tokens, 8);
  EXPECT_EQ(serve(manager, counting(100, 8)).cached_tokens, 0);
}

TEST_P(BlockManagerTest, PrefixesThatFillBothTiersTradePlacesAndLoseNothing) {
  BlockManager manager = make(4, 4);
  for (int turn = 0; turn < 6; ++turn) {
    EXPECT_EQ(serve(manager, counting(turn % 2 * 100, 16)).cached_tokens, turn < 2 ? 0 : 16);
  }
}

TEST_P(BlockManagerTest, PublishedHostBlockIsLeftAloneWhileItIsHeld) {
  BlockManager manager = make(1, 1);
  const std::vector<Block> loaded = manager.allocate(Tier::Host, 1, stream());
  fill(loaded[0], 0);
  manager.publish({"pair", counting(0, 4)}, loaded);
  serve(manager, counting(100, 4));
  EXPECT_EQ(serve(manager, counting(0, 4)).cached_tokens, 4);
  EXPECT_TRUE(holds(loaded[0], 0));
}

TEST_P(BlockManagerTest, MoveThatFailsLeavesNothingWrongInTheCache) {
  for (const int failing : {1, 2}) {  // the swap, or the eviction after it
    const auto driver = nice_mock(driver_);
    group_ = std::make_shared<RankGroup>(driver, devices_for(1));
    BlockManager manager = make(4, 3);
    serve(manager, counting(0, 8));
    serve(manager, counting(100, 12));
    int launches = 0;
    ON_CALL(*driver, launch).WillByDefault([&](StreamView on, const Launch& launch) {
      if (++launches == failing) fail(ErrorCode::Device, "refused");
      driver_->launch(on, launch);
    });
    EXPECT_THAT(once([&] { serve(manager, counting(0, 12)); }),
                fails_with(ErrorCode::Device, "ref"));
    EXPECT_EQ(manager.counts().device.held + manager.counts().host.held, 0);
    for (const int first : {100, 0}) serve(manager, counting(first, 12));
  }
}

TEST_P(BlockManagerTest, SleepKeepsHeldAndCachedBlocksAndNoOthers) {
  const SwapSpace space(rank());
  BlockManager manager = make(2, 6, space);
  serve(manager, counting(0, 8));
  std::vector<Block> blocks = manager.allocate(Tier::Device, 2, stream());
  const Buffer dropped =
      manager.pool(Tier::Device).slice(blocks[0].pool_index() * manager.block_stride(), 8);
  for (const Block& block : blocks) fill(block, 50);
  blocks.erase(blocks.begin());
  space.sleep();
  EXPECT_THAT([&] { manager.allocate(Tier::Device, 5, stream()); },
              fails_with(ErrorCode::Misuse, "asleep"));
  space.wake();
  EXPECT_TRUE(holds(blocks[0], 50));
  EXPECT_EQ(bytes_in(rank(), dropped), Bytes(8));
  EXPECT_EQ(serve(manager, counting(0, 8)).cached_tokens, 8);
}

}  // namespace
}  // namespace draftgraph::test
