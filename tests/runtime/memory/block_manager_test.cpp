#include "memory/block_manager.hpp"

#include "draftgraph/testing.hpp"

namespace draftgraph::test {
namespace {

using testing::UnorderedElementsAre;

TEST(BlockManager, SlotsNeverShareABlockAndReleasedOnesComeBack) {
  BlockManager blocks(5, 3);
  EXPECT_THAT(blocks.reserve(2, 2), UnorderedElementsAre(0, 1));
  EXPECT_THAT(blocks.reserve(0, 2), UnorderedElementsAre(2, 3));
  blocks.release(2);
  EXPECT_THAT(blocks.reserve(1, 3), UnorderedElementsAre(0, 1, 4));
  EXPECT_EQ(blocks.free_blocks(), 0);
}

TEST(BlockManager, RefusalsChangeNothing) {
  BlockManager blocks(4, 2);
  blocks.reserve(0, 1);
  EXPECT_THAT([&] { blocks.reserve(1, 4); }, fails_with(ErrorCode::OutOfMemory, "3 are free"));
  EXPECT_THAT([&] { blocks.reserve(0, 1); }, fails_with(ErrorCode::Misuse, "in use"));
  EXPECT_THAT([&] { blocks.reserve(2, 1); }, fails_with(ErrorCode::Misuse, "no slot 2"));
  EXPECT_EQ(blocks.free_blocks(), 3);
}

}  // namespace
}  // namespace draftgraph::test
