#include "check/parameters.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

namespace draftgraph::check {
namespace {

// The bytes of a struct in which to look.
struct Search {
  std::size_t from = 0;
  std::size_t to = 0;
  Address alignment = 1;
};

constexpr Search kFirstWord{0, sizeof(Address)};

// PyTorch's structs have room for 25 dimensions, and leave the unused ones unset.
Search search_of_pytorchs(std::string_view kernel, std::size_t size) {
  constexpr std::size_t kLargestWithoutDimensions = 128;
  if (size <= kLargestWithoutDimensions) return {0, size};
  // A TensorInfo begins with its pointer. An OffsetCalculator is larger, and is followed by them.
  constexpr std::size_t kSmallestWithCalculator = 512;
  if (size < kSmallestWithCalculator || size % sizeof(Address) != 0) return kFirstWord;
  constexpr std::size_t kSmallestOfIndexing = 1232;  // which ends with three zeroed arrays
  constexpr std::size_t kCalculatorOfIndexing = 608;
  if (size >= kSmallestOfIndexing && kernel.find("index_elementwise") != std::string_view::npos) {
    return {kCalculatorOfIndexing, size};
  }
  // This may reach back into the calculator, so it takes only what looks like a whole tensor.
  constexpr std::size_t kAfterCalculator = 64;
  constexpr Address kTensorAlignment = 256;
  return {size - kAfterCalculator, size, kTensorAlignment};
}

Search search_of(std::string_view kernel, std::size_t size) {
  constexpr std::size_t kLargestSearched = 2048;  // larger ones are tables, mostly unused
  if (size > kLargestSearched) return kFirstWord;
  const bool is_pytorchs = kernel.starts_with("at::") || kernel.starts_with("_ZN2at");
  return is_pytorchs ? search_of_pytorchs(kernel, size) : Search{0, size};
}

bool is_commonest_number(std::uint32_t bits) {
  constexpr float kMasked = -std::numeric_limits<float>::infinity();
  constexpr std::array kCommonest{0.0F, 0.5F, 1.0F, -1.0F, 2.0F, kMasked};
  return std::ranges::any_of(
      kCommonest, [&](float number) { return std::bit_cast<std::uint32_t>(number) == bits; });
}

bool is_everyday_number(std::uint32_t bits) {
  const std::uint32_t without_sign = bits & 0x7fff'ffffU;
  const auto magnitude = std::bit_cast<float>(without_sign);
  return without_sign < (1U << 24U) || (magnitude >= 0x1p-8F && magnitude < 0x1p24F);
}

}  // namespace

void add_parameter(std::span<const std::byte> parameter, Node& node) {
  const Search search = search_of(node.op, parameter.size());
  std::vector<Address>& words = parameter.size() == sizeof(Address) ? node.addresses : node.members;
  for (std::size_t at = search.from; at + sizeof(Address) <= search.to; at += sizeof(Address)) {
    Address word = 0;
    std::memcpy(&word, parameter.data() + at, sizeof word);
    if (word != 0 && word % search.alignment == 0) words.push_back(word);
  }
}

// An int or a float, and the padding after it, look like a pointer if that is half of an old one.
// Chance seldom puts one near an allocation's start, so less is asked of a word there.
bool is_pointer_into(Address start, Address member) {
  constexpr Address kNearTheStart = 4096;
  constexpr Address kVectorAlignment = 16;
  const auto low_half = static_cast<std::uint32_t>(member);
  if (low_half < kNearTheStart || is_commonest_number(low_half)) return false;
  if (member - start < kNearTheStart) return true;
  return member % kVectorAlignment == 0 && !is_everyday_number(low_half);
}

}  // namespace draftgraph::check
