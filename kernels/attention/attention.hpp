// Grouped-query attention over paged K and V, which already hold the rows' own positions.
#pragma once

#include "attention/attention_plan.hpp"
#include "pipeline/pipeline.hpp"

namespace draftgraph::kernels {

// `queries` is like the plan's `out`, and `kv` is one layer. Positions before a run's start are
// read ahead, so an earlier pipeline must have written them.
void attend(Pipeline& pipeline, const Matrix& queries, const CacheGroup& kv,
            const AttentionPlan& plan);

// What attend() needs of a Workspace's handover.
std::size_t attention_handover_words(int sms, int head_size);

// ---- Between attention.cpp and the kernels.

// TMA loads K and V in boxes of this many tokens.
inline constexpr int kBoxTokens = 16;
inline constexpr int kHopperBoxTokens = 8;  // for a prompt, since wgmma wants evenly spaced eights
// A warp merges this many columns of a split item's query. A wider head is several such slabs.
inline constexpr int kSlabColumns = 128;

struct Attention {
  DType dtype = DType::BF16;
  Strided<const void> queries;
  KvPages kv;
  int group = 0;
  const VisibleKeys* visible = nullptr;
  const Piece* pieces = nullptr;
  Strided<void> out;

  // The rest is not for a prompt.
  const QueryTile* merges = nullptr;
  bool suits_tma = false;  // or else a warp gathers K and V with cp.async
  int blocks = 0;
  int most_queries = 0;  // of an item
  // The pieces of split items hand over their partial results here.
  std::uint32_t* split_values = nullptr;  // [query][slab][place][kSlabColumns], not normalised
  std::uint32_t* split_totals = nullptr;  // [query][slab][place][max, sum]

  DRAFTGRAPH_PORTABLE int places() const { return 2 * blocks; }
};

// `pages` is empty unless TMA can load them.
GpuCode prompt_attention_on_gpu(const Rank& rank, const Attention& attention,
                                const TensorView& pages, int blocks);
// For such pages, with heads of 64 or 128.
GpuCode hopper_prompt_on_gpu(const Rank& rank, const Attention& attention, const TensorView& pages,
                             int blocks);

// Pipelines of products, and of attention with heads of up to `kSize`.
template <int kSize>
GpuCode layers_on_gpu(const Rank& rank, const std::vector<Stage>& stages, const GridSync& sync);

constexpr StageKind attention_kind(int padded_size) {
  using enum StageKind;
  return padded_size == 64 ? Attention64 : padded_size == 128 ? Attention128 : Attention256;
}

}  // namespace draftgraph::kernels
