// Lays tensors out one after another in one piece of memory.
#pragma once

#include "draftgraph/rank.hpp"
#include "draftgraph/tensor.hpp"

namespace draftgraph {

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// Throws for a shape or type that no tensor can have. `name` is for that error.
std::size_t count_bytes(std::string_view name, ElementType type,
                        const std::vector<std::int64_t>& shape);

// Throws, naming it, for a tensor that its buffer does not hold.
std::size_t packed_bytes(const Tensors& tensors);
// The same names, types and shapes in `memory`, at multiples of 256 bytes.
Tensors pack_into(const Buffer& memory, const Tensors& tensors);
// By name, for all of `from`. It copies on the rank's stream, and waits for that.
void copy_tensors(Rank& rank, const Tensors& to, const Tensors& from);

}  // namespace draftgraph
