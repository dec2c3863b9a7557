// An op as a stage of a pipeline. The same description runs alone, or fused with its neighbours.
#pragma once

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "core/tensor_view.hpp"
#include "exchange/workspace.hpp"

namespace draftgraph::kernels {

// Each has device code of its own.
enum class StageKind : std::uint8_t {
  Product,
  Attention64,
  Attention128,
  Attention256,
  WideProduct,
  WideAttention64,
  WideAttention128
};

template <typename... Kinds>
constexpr unsigned set_of(Kinds... kinds) {
  return ((1U << static_cast<unsigned>(kinds)) | ...);
}

struct Stage;

// A persistent kernel that is compiled for a few kinds of stage, and so has no code for the rest.
struct FusedKernel {
  const char* name = nullptr;
  unsigned kinds = 0;
  GpuCode (*code)(const Rank&, const std::vector<Stage>&, const GridSync&) = nullptr;

  bool covers(const FusedKernel& other) const { return (other.kinds & ~kinds) == 0; }
};

// What the device gets of a stage, besides its tensors.
struct alignas(16) StageArguments {
  std::array<std::byte, 444> bytes;
  StageKind kind;

  template <typename Arguments>
  static StageArguments of(StageKind kind, const Arguments& arguments) {
    static_assert(sizeof(Arguments) <= sizeof(bytes));
    StageArguments packed{{}, kind};
    std::memcpy(packed.bytes.data(), &arguments, sizeof(Arguments));
    return packed;
  }
};

struct Stage {
  StageArguments arguments;
  FusedKernel kernel;  // the smallest that can run it
  DType dtype = DType::BF16;
  std::array<TensorView, 2> tensors{};  // that it streams through the ring
  int input_rows = 0;                   // that a slot of the ring holds beside its weights
  std::string refusal;                  // why no GPU can run it, if none can
};

}  // namespace draftgraph::kernels
