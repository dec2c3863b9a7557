#include "check/parameters.hpp"

#include <bit>
#include <cstring>

namespace draftgraph::check {
namespace {

// Which of a struct's words are read. The first always is.
struct Search {
  std::size_t from = 0;
  Address alignment = 16;
};

Search search_of(std::string_view kernel, std::size_t size) {
  // Larger ones are tables of tensors, mostly unused.
  constexpr std::size_t kLargestSearched = 2048;
  if (size > kLargestSearched) return {.from = size};
  // PyTorch leaves room for 25 dimensions, and keeps its pointers before or after that.
  constexpr std::size_t kLargestWithoutDimensions = 128;
  constexpr std::size_t kAfterDimensions = 64;
  constexpr Address kPyTorchBlock = 512;
  const bool is_pytorchs = kernel.starts_with("at::") || kernel.starts_with("_ZN2at");
  if (is_pytorchs && size > kLargestWithoutDimensions) {
    return {.from = size - kAfterDimensions, .alignment = kPyTorchBlock};
  }
  return {};
}

Address word_at(std::span<const std::byte> bytes, std::size_t offset) {
  Address word = 0;
  std::memcpy(&word, bytes.data() + offset, sizeof word);
  return word;
}

bool is_everyday_number(std::uint32_t bits) {
  const std::uint32_t without_sign = bits & 0x7fff'ffffU;
  const float magnitude = std::bit_cast<float>(without_sign);
  return without_sign < (1U << 24U) || (magnitude >= 0x1p-8F && magnitude < 0x1p16F);
}

}  // namespace

void add_parameter(std::span<const std::byte> parameter, Node& node) {
  if (parameter.size() == sizeof(Address)) {
    if (const Address word = word_at(parameter, 0); word != 0) node.addresses.push_back(word);
    return;
  }
  const Search search = search_of(node.op, parameter.size());
  for (std::size_t at = 0; at + sizeof(Address) <= parameter.size(); at += sizeof(Address)) {
    if (at != 0 && at < search.from) continue;
    const Address word = word_at(parameter, at);
    if (word != 0 && word % search.alignment == 0) node.members.push_back(word);
  }
}

// An int or a float, and the padding after it, look like a pointer if that is half of an old one.
// Zero is so common that it is not believed even at an allocation's start.
bool is_pointer_into(Address start, Address member) {
  const auto low_half = static_cast<std::uint32_t>(member);
  return member == start ? low_half != 0 : !is_everyday_number(low_half);
}

}  // namespace draftgraph::check
