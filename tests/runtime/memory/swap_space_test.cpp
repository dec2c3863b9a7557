#include "draftgraph/swap_space.hpp"

#include "draftgraph/internal/fail.hpp"
#include "memory/swap_probe.hpp"
#include "runtime/memory/tensors.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using SwapSpaceTest = OneRankTest;
DRAFTGRAPH_TEST_EVERYWHERE(SwapSpaceTest);

constexpr std::size_t kLarge = std::size_t{64} << 20;

TEST_P(SwapSpaceTest, SecondSleepReusesItsPinnedAddressesAndCarriesChanges) {
  const SwapSpace space(rank());
  const std::array model{space.allocate(5 << 20), space.allocate(100, Purpose::Scratch)};
  std::vector<const void*> first_places;
  for (const unsigned seed : {1, 2}) {
    for (const Buffer& part : model) upload_all(rank(), part, random_bytes(part.size(), seed));
    space.sleep();
    std::vector<const void*> places;
    for (const Buffer& part : model) {
      places.push_back(SwapProbe::host_copy(space, part).data());
      EXPECT_TRUE(is_page_locked(places.back()));
    }
    if (seed == 1) first_places = places;
    EXPECT_EQ(places, first_places);
    space.wake();
    for (const Buffer& part : model) {
      EXPECT_TRUE(bytes_in(rank(), part) == random_bytes(part.size(), seed));
    }
  }
}

TEST_P(SwapSpaceTest, PageableCopiesServeToo) {
  const SwapSpace space(rank(), false);
  const Buffer kept = space.allocate(1000);
  const Buffer lost = space.allocate(1000, Purpose::Scratch, Contents::Disposable);
  for (const Buffer& part : {kept, lost}) upload_all(rank(), part, random_bytes(1000, 1));
  space.sleep();
  EXPECT_FALSE(is_page_locked(SwapProbe::host_copy(space, kept).data()));
  EXPECT_TRUE(SwapProbe::host_copy(space, lost).empty());
  space.wake();
  EXPECT_EQ(bytes_in(rank(), kept), random_bytes(1000, 1));
  EXPECT_EQ(bytes_in(rank(), lost), Bytes(1000));
}

TEST_P(SwapSpaceTest, GraphIsRefusedWhileAsleepAndNeedsNoNewCapture) {
  const SwapSpace space(rank());
  const Buffer large = space.allocate(kLarge);
  const Buffer out = word(rank(), 0);
  upload_all(rank(), large, std::vector{41});
  const Step step = copying("read", out, large.slice(0, sizeof(int)));
  rank().prime(step);
  rank().graphs().capture({"read"}, rank().stream(), step);
  const std::size_t available = driver_->available_memory(rank().device());
  for (int time = 0; time < 2; ++time) space.sleep();
  EXPECT_EQ(rank().memory_use().current.weights, 0);
  if (!on_gpu()) {  // other programs change a GPU's figure
    EXPECT_EQ(driver_->available_memory(rank().device()), available + kLarge);
  }
  const auto is_refused = fails_with(ErrorCode::Misuse, "asleep");
  EXPECT_THAT([&] { rank().graphs().replay({"read"}); }, is_refused);
  EXPECT_THAT([&] { rank().run({"read"}, step); }, is_refused);
  EXPECT_THAT([&] { upload_all(rank(), large, std::vector{1}); }, is_refused);
  EXPECT_THAT([&] { space.allocate(1); }, is_refused);
  for (int time = 0; time < 2; ++time) space.wake();
  rank().graphs().replay({"read"});
  EXPECT_EQ(value_of(rank(), out), 41);
  EXPECT_EQ(rank().memory_use().current.weights, kLarge);
}

TEST_P(SwapSpaceTest, SleepWaitsForWorkOnOtherStreams) {
  const SwapSpace space(rank());
  const Buffer large = space.allocate(kLarge);
  const Buffer source = random_tensor(rank(), "u8", {kLarge}, 3, MemoryKind::Pinned).buffer;
  const Stream other(driver_, rank().device());
  driver_->copy(other.view(), large.data(), source.data(), kLarge);
  space.sleep();
  space.wake();
  EXPECT_TRUE(bytes_in(rank(), large) == random_bytes(kLarge, 3));
}

TEST_P(SwapSpaceTest, WakeThatOneRankHasNoRoomForRollsBackOnAll) {
  const auto driver = nice_mock(driver_);
  std::atomic<const void*> unmappable = nullptr;
  std::atomic<int> mapped = 0;
  ON_CALL(*driver, map).WillByDefault([&](int device, void* address, std::size_t bytes) {
    if (address == unmappable) fail(ErrorCode::OutOfMemory, "no room");
    driver_->map(device, address, bytes);
    ++mapped;
  });
  ON_CALL(*driver, unmap).WillByDefault([&](int device, void* address, std::size_t bytes) {
    driver_->unmap(device, address, bytes);
    --mapped;
  });
  RankGroup(driver, devices_for(2)).run([&](Rank& each) {
    const SwapSpace space(each);
    const std::array parts{space.allocate(4 << 20), space.allocate(4 << 20)};
    for (const Buffer& part : parts) upload_all(each, part, std::vector{each.index() + 7});
    space.sleep();
    if (each.index() == 1) unmappable = parts.back().data();
    EXPECT_THAT(once([&] { space.wake(); }), fails_saying(ErrorCode::OutOfMemory, "rank 1"));
    each.barrier();
    EXPECT_TRUE(space.is_asleep());
    EXPECT_EQ(mapped, 0);
    each.barrier();
    unmappable = nullptr;
    space.wake();
    for (const Buffer& part : parts) EXPECT_EQ(value_of(each, part), each.index() + 7);
  });
}

}  // namespace
}  // namespace draftgraph::test
