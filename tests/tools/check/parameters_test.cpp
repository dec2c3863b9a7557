#include "check/parameters.hpp"

#include <gmock/gmock.h>

#include <bit>
#include <limits>
#include <map>

namespace draftgraph::check {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Address kSegment = 0x7f5a'0c00'0000;
constexpr Address kOther = 0x7f5a'1200'0000;

Node node_of(const char* kernel, std::size_t size, const std::map<std::size_t, Address>& words) {
  std::vector<Address> parameter((size + sizeof(Address) - 1) / sizeof(Address));
  for (const auto& [offset, word] : words) parameter.at(offset / sizeof(Address)) = word;
  Node node{.op = kernel};
  add_parameter(std::as_bytes(std::span(parameter)).first(size), node);
  return node;
}

TEST(Parameters, APointerOfItsOwnMayHaveAnyAlignment) {
  const Node node = node_of("scale", 8, {{0, kSegment + 1}});
  EXPECT_THAT(node.addresses, ElementsAre(kSegment + 1));
  EXPECT_THAT(node.members, IsEmpty());
}

TEST(Parameters, NothingPastTheParameterIsRead) {
  EXPECT_EQ(node_of("scale", 4, {{0, kSegment}}), Node{.op = "scale"});
  EXPECT_THAT(node_of("scale", 12, {{0, kSegment}, {8, kOther}}).members, ElementsAre(kSegment));
}

TEST(Parameters, ALibrarysStructIsSearchedThroughout) {
  EXPECT_THAT(node_of("nvjet", 1720, {{176, kSegment + 16}, {1704, kOther}}).members,
              ElementsAre(kSegment + 16, kOther));
}

TEST(Parameters, OnlyTheStartOfATableIsRead) {
  EXPECT_THAT(node_of("apply", 3144, {{0, kSegment}, {8, kOther}, {3136, kOther}}).members,
              ElementsAre(kSegment));
}

TEST(Parameters, PyTorchsSmallStructsAreSearchedThroughout) {
  EXPECT_THAT(node_of("at::native::vectorized", 128, {{8, kSegment + 4}}).members,
              ElementsAre(kSegment + 4));
}

TEST(Parameters, ATensorInfoHasItsPointerFirst) {
  // Some names are too long to demangle.
  for (const char* kernel : {"at::native::gatherTopK", "_ZN2at6native10gatherTopK"}) {
    EXPECT_THAT(node_of(kernel, 216, {{0, kSegment + 4}, {32, kOther}, {176, kOther}}).members,
                ElementsAre(kSegment + 4));
  }
}

TEST(Parameters, PointersFollowAnOffsetCalculator) {
  const std::map<std::size_t, Address> words{
      {0, kOther}, {96, kOther}, {600, 0x7f5a'1cf9'9fe0}, {608, kSegment}};
  EXPECT_THAT(node_of("at::native::elementwise_kernel", 648, words).members, ElementsAre(kSegment));
  EXPECT_THAT(node_of("at::native::index_elementwise_kernel", 1240, words).members,
              ElementsAre(kSegment));
  EXPECT_THAT(node_of("at::native::unrolled", 604, {{96, kOther}, {560, kOther}}).members,
              IsEmpty());
}

constexpr Address beside_old_half(float number) {
  return 0x7f5b'0000'0000 + std::bit_cast<std::uint32_t>(number);
}

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(Parameters, ANumberBesideHalfOfAnOldPointerIsNotBelieved) {
  for (const float number : {0.0F, -0.0F, 1e-5F, 0.125F, 1.0F, -1.0F, 1e4F, 1e6F, -kInfinity}) {
    EXPECT_FALSE(is_pointer_into(kSegment, beside_old_half(number))) << number;
  }
  EXPECT_FALSE(is_pointer_into(kSegment, 0x7f5b'0004'0000));
  EXPECT_TRUE(is_pointer_into(kSegment, kOther + 16));
}

TEST(Parameters, ADividersMultiplierAndShiftAreNoPointer) {
  EXPECT_FALSE(is_pointer_into(0x5'8400'0000, 0x5'8421'0843));
}

TEST(Parameters, NearAnAllocationsStartOnlyTheCommonestNumbersAreDoubted) {
  const Address start = beside_old_half(0.125F);
  EXPECT_TRUE(is_pointer_into(start, start));
  EXPECT_TRUE(is_pointer_into(start, start + 4095));
  EXPECT_FALSE(is_pointer_into(start, start + 4096));
  for (const float number : {0.0F, 0.5F, 1.0F, -1.0F, 2.0F, -kInfinity}) {
    EXPECT_FALSE(is_pointer_into(beside_old_half(number), beside_old_half(number))) << number;
  }
  EXPECT_FALSE(is_pointer_into(0x7f5b'0000'0000, 0x7f5b'0000'0240));
}

}  // namespace
}  // namespace draftgraph::check
