#include "check/parameters.hpp"

#include <gmock/gmock.h>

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

TEST(Parameters, ADividersMultiplierAndShiftAreNoPointer) {
  EXPECT_THAT(node_of("cutlass::Kernel", 488, {{64, 0x5'8421'0843}}).members, IsEmpty());
}

TEST(Parameters, OnlyTheStartOfATableIsRead) {
  EXPECT_THAT(node_of("apply", 3144, {{0, kSegment}, {8, kOther}, {3136, kOther}}).members,
              ElementsAre(kSegment));
}

TEST(Parameters, PyTorchsUnusedDimensionsAreSkipped) {
  const Node elementwise = node_of("at::native::elementwise_kernel", 648,
                                   {{96, kOther}, {600, 0x7f5a'1cf9'9fe0}, {608, kSegment}});
  EXPECT_THAT(elementwise.members, ElementsAre(kSegment));
  // Some names are too long to demangle.
  EXPECT_THAT(node_of("_ZN2at6native10gatherTopK", 216, {{0, kSegment}, {32, kOther}}).members,
              ElementsAre(kSegment));
  EXPECT_THAT(node_of("at::native::vectorized", 128, {{8, kSegment + 16}}).members,
              ElementsAre(kSegment + 16));
}

TEST(Parameters, ANumberBesideHalfOfAnOldPointerIsNotBelieved) {
  // 0, 576, -0.0, 0.125, 1.0, -1.0 and 10,000.0
  for (const Address number :
       {0x0U, 0x240U, 0x8000'0000U, 0x3e00'0000U, 0x3f80'0000U, 0xbf80'0000U, 0x461c'4000U}) {
    EXPECT_FALSE(is_pointer_into(kSegment, 0x7f5b'0000'0000 + number)) << std::hex << number;
  }
  EXPECT_TRUE(is_pointer_into(kSegment, kSegment + 512));
  EXPECT_TRUE(is_pointer_into(kSegment, kOther));
}

TEST(Parameters, TheStartOfAnAllocationIsBelievedUnlessItsLowHalfIsZero) {
  EXPECT_TRUE(is_pointer_into(0x7f5b'3e00'0000, 0x7f5b'3e00'0000));
  EXPECT_FALSE(is_pointer_into(0x7f5b'0000'0000, 0x7f5b'0000'0000));
}

}  // namespace
}  // namespace draftgraph::check
