#include "draftgraph/pinned_arena.hpp"

#include <unistd.h>

#include "runtime/memory/tensors.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

std::uintptr_t address_of(const Buffer& buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data());
}

class PinnedArenaTest : public OneRankTest {
 protected:
  Tensors mixed() {
    return {{"weight", random_tensor(rank(), "bf16", {17, 33}, 1)},
            {"scale", random_tensor(rank(), "fp32", {17, 1}, 2, MemoryKind::Pageable)},
            {"packed", random_tensor(rank(), "u8", {513}, 3, MemoryKind::Pinned)},
            {"scalar", random_tensor(rank(), "i64", {}, 4)},
            {"empty", random_tensor(rank(), "fp16", {0, 4}, 5)}};
  }

  void expect_locked_and_exact(const PinnedArena& arena, const Tensors& given) {
    EXPECT_EQ(contents(rank(), arena.views()), contents(rank(), given));
    for (const auto& [name, view] : arena.views()) {
      EXPECT_EQ(view.type, given.at(name).type);
      EXPECT_EQ(view.shape, given.at(name).shape);
      if (view.buffer.empty()) continue;
      EXPECT_EQ(address_of(view.buffer) % 256, 0) << name;
      EXPECT_TRUE(is_page_locked(view.buffer.data())) << name;
    }
  }
};
DRAFTGRAPH_TEST_ON(PinnedArenaTest, Backend::CpuModel, Backend::OneGpu);

TEST_P(PinnedArenaTest, MixedTensorsFromHostAndDeviceShareOneTightRegion) {
  const Tensors given = mixed();
  const PinnedArena arena(rank(), given);
  expect_locked_and_exact(arena, given);
  const Buffer region = arena.region();
  EXPECT_EQ(address_of(region) % getpagesize(), 0);
  EXPECT_LT(region.size(), 17 * 33 * 2 + 17 * 4 + 513 + 8 + 4096 + 256 * given.size());
  for (const auto& [name, view] : arena.views()) {
    EXPECT_GE(view.buffer.data(), region.data());
    EXPECT_LE(view.buffer.data() + view.buffer.size(), region.data() + region.size());
  }
}

TEST_P(PinnedArenaTest, RoundTripThroughAViewIsExact) {
  const PinnedArena arena(rank(), mixed());
  const Buffer view = arena.views().at("weight").buffer;
  const Buffer sent = random_tensor(rank(), "bf16", {17, 33}, 9).buffer;
  const Buffer back = rank().allocate(sent.size());
  driver_->copy(rank().stream(), view.data(), sent.data(), sent.size());
  driver_->copy(rank().stream(), back.data(), view.data(), sent.size());
  EXPECT_EQ(bytes_in(rank(), back), random_bytes(sent.size(), 9));
}

TEST_P(PinnedArenaTest, LastViewTakesTheRegistrationWithIt) {
  Buffer view = PinnedArena(rank(), mixed()).views().at("packed").buffer;
  const void* const address = view.data();
  EXPECT_TRUE(is_page_locked(address));
  EXPECT_EQ(bytes_in(rank(), view), random_bytes(513, 3));
  view = {};
  EXPECT_FALSE(is_page_locked(address));
}

TEST_P(PinnedArenaTest, RefusedRegistrationFallsBackToThePinnedAllocator) {
  const auto refusing = nice_mock(driver_);
  EXPECT_CALL(*refusing, register_host).WillOnce(testing::Throw(Error(ErrorCode::Device, "no")));
  EXPECT_CALL(*refusing, unregister_host).Times(0);
  group_ = std::make_shared<RankGroup>(refusing, devices_for(1));
  const Tensors given = mixed();
  const PinnedArena arena(rank(), given);
  EXPECT_TRUE(arena.region().empty());
  expect_locked_and_exact(arena, given);
}

TEST_P(PinnedArenaTest, ClosingUnregistersAtOnceAndLeavesTheRegionReadable) {
  PinnedArena arena(rank(), {{"only", random_tensor(rank(), "u8", {512}, 7)}});
  const Buffer region = arena.region();
  for (int time = 0; time < 2; ++time) {
    arena.close();
    EXPECT_FALSE(is_page_locked(region.data()));
    EXPECT_THAT(std::span(region.data<std::uint8_t>(), 512),
                testing::ElementsAreArray(random_bytes(512, 7)));
  }
  EXPECT_THAT([&] { rank().prime(copying("read", word(rank(), 0), region)); },
              fails_with(ErrorCode::Misuse, "[stale-pointer]"));
}

TEST_P(PinnedArenaTest, TensorThatItsBufferCannotHoldIsRefusedByName) {
  const Buffer small = rank().allocate(8);
  for (const std::vector<std::int64_t>& shape :
       {std::vector<std::int64_t>{9}, {-1}, {1 << 30, 1 << 30, 1 << 30}}) {
    EXPECT_THAT([&] { PinnedArena(rank(), {{"bad", {small, {}, shape}}}); },
                fails_with(ErrorCode::InvalidInput, "'bad'"));
  }
}

}  // namespace
}  // namespace draftgraph::test
