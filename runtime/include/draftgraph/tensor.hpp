#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "draftgraph/buffer.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

// As DLPack has it. The memory classes only move elements, so they take any type.
struct DRAFTGRAPH_API ElementType {
  // fp8 (e4m3fn), fp16, bf16, fp32, or u or i with 8, 16, 32 or 64, in either case.
  static ElementType named(std::string_view name);

  std::uint8_t code = 1;  // unsigned
  std::uint8_t bits = 8;

  std::size_t bytes() const noexcept { return bits / 8; }
  bool operator==(const ElementType&) const = default;
};

// Dense and row-major, in device, pinned or pageable memory. A scalar has no axes.
struct Tensor {
  Buffer buffer;
  ElementType type;
  std::vector<std::int64_t> shape;
};

using Tensors = std::map<std::string, Tensor>;

}  // namespace draftgraph
