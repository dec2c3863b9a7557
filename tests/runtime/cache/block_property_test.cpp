// Random allocation, sharing, eviction, restoring and freeing. Every block carries a mark of what
// it holds, so one that is handed out twice or moved wrongly shows in its owner's next look.
#include <future>

#include "draftgraph/block_manager.hpp"
#include "draftgraph/internal/fail.hpp"
#include "runtime/memory/tensors.hpp"

namespace draftgraph::test {
namespace {

constexpr int kPage = 2;
constexpr int kHostBlocks = 14;
constexpr int kDeviceBlocks = 20;

class Client {
 public:
  Client(const Rank& rank, BlockManager& manager, unsigned seed)
      : driver_(rank.driver()), stream_(driver_, rank.device()), manager_(manager), random_(seed) {}

  void act() {
    try {
      const int action = below(10);
      if (action < 4) return lease();
      if (action < 6) return allocate(action == 4 ? Tier::Host : Tier::Device);
      if (below(200) == 0) manager_.forget_prefixes();
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
    }
    if (!held_.empty()) drop(below(static_cast<int>(held_.size())));
  }

  void finish() {
    while (!held_.empty()) drop(0);
  }

  int count_held(Tier tier) const {
    std::set<int> indices;
    for (const Marked& context : held_) {
      for (const auto& [block, mark] : context) {
        if (block.tier() == tier) indices.insert(block.pool_index());
      }
    }
    return static_cast<int>(indices.size());
  }

  int shared = 0;

 private:
  using Marked = std::vector<std::pair<Block, std::uint64_t>>;

  int below(int bound) { return static_cast<int>(random_() % bound); }

  // Few choices, so that prefixes often meet.
  void lease() {
    const int pages = 1 + below(5);
    std::vector<std::int32_t> tokens;
    for (int page = 0; page < pages; ++page) tokens.insert(tokens.end(), {below(2), 7});
    const Prefix prefix{"pair", tokens};
    const Lease lease = manager_.lease(prefix, pages + below(2), stream_.view());
    shared += lease.cached_tokens / kPage;
    Marked& context = held_.emplace_back();
    std::uint64_t path = 1;
    for (int page = 0; page < std::ssize(lease.blocks); ++page) {
      path = page < pages ? 2 * path + tokens[static_cast<std::size_t>(page) * kPage] : random_();
      context.emplace_back(lease.blocks[page], path);
      if (page * kPage >= lease.cached_tokens) write(lease.blocks[page], path);
    }
    check(context);
    if (below(4) > 0) manager_.publish(prefix, lease.blocks);
  }

  void allocate(Tier tier) {
    const std::vector<Block> blocks = manager_.allocate(tier, below(4), stream_.view());
    Marked& context = held_.emplace_back();
    for (const Block& block : blocks) write(block, context.emplace_back(block, random_()).second);
  }

  void drop(int which) {
    check(held_[which]);
    std::ranges::shuffle(held_[which], random_);
    held_.erase(held_.begin() + which);
  }

  void write(const Block& block, std::uint64_t mark) {
    driver_->copy(stream_.view(), block.tensor().buffer.data(), &mark, sizeof(mark));
    driver_->synchronize(stream_.view());
  }

  void check(const Marked& context) {
    for (const auto& [block, mark] : context) {
      std::uint64_t found = 0;
      driver_->copy(stream_.view(), &found, block.tensor().buffer.data(), sizeof(found));
      driver_->synchronize(stream_.view());
      ASSERT_EQ(found, mark) << "in block " << block.pool_index();
    }
  }

  std::shared_ptr<Driver> driver_;
  Stream stream_;
  BlockManager& manager_;
  std::mt19937_64 random_;
  std::vector<Marked> held_;
};

class BlockProperty : public OneRankTest {
 protected:
  BlockManager make() { return {rank(), {{1, 1, kPage, 4}, kHostBlocks, kDeviceBlocks}}; }

  void expect_every_block_back(BlockManager& manager) {
    const BlockCounts counts = manager.counts();
    EXPECT_GT(counts.evicted, 0);
    EXPECT_GT(counts.restored, 0);
    for (const auto& [tier, size] :
         {std::pair(Tier::Device, kDeviceBlocks), {Tier::Host, kHostBlocks}}) {
      std::set<int> indices;
      for (const Block& block : manager.allocate(tier, size, rank().stream())) {
        indices.insert(block.pool_index());
      }
      EXPECT_EQ(indices.size(), size);
    }
    EXPECT_EQ(manager.counts().device, (TierCounts{kDeviceBlocks, 0, 0}));
    EXPECT_EQ(manager.counts().host, (TierCounts{kHostBlocks, 0, 0}));
  }
};
DRAFTGRAPH_TEST_ON(BlockProperty, Backend::CpuModel, Backend::OneGpu);

TEST_P(BlockProperty, NoBlockIsLostOrDoubled) {
  for (unsigned seed = 0; seed < (on_gpu() ? 2 : 20) && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    BlockManager manager = make();
    Client client(rank(), manager, seed);
    for (int action = 0; action < 600 && !HasFailure(); ++action) {
      client.act();
      EXPECT_EQ(manager.counts().device.held, client.count_held(Tier::Device));
      EXPECT_EQ(manager.counts().host.held, client.count_held(Tier::Host));
    }
    client.finish();
    EXPECT_GT(client.shared, 0);
    expect_every_block_back(manager);
  }
}

TEST_P(BlockProperty, NorFromSeveralThreads) {
  BlockManager manager = make();
  std::vector<std::future<void>> clients;
  clients.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) {
    clients.push_back(std::async(std::launch::async, [&manager, seed, &on = rank()] {
      Client client(on, manager, seed);
      for (int action = 0; action < (on_gpu() ? 600 : 2000); ++action) client.act();
      client.finish();
    }));
  }
  for (std::future<void>& client : clients) client.get();
  expect_every_block_back(manager);
}

}  // namespace
}  // namespace draftgraph::test
