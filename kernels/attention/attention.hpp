// Grouped-query attention over paged K and V, which already hold the rows' own positions.
#pragma once

#include "draftgraph/rank.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::kernels {

enum class Visibility : std::uint8_t {
  Causal,
  CausalFromSecond,  // no row sees position 0
  WholeSpan,         // every row sees the context and all of its span, both ways
};

class Pipeline;

// `queries` and `out` are [rows, heads x head_size]. Padding rows come out as zeros. Positions
// before a span's start are read ahead, so an earlier pipeline must have written them. With
// `first_rows`, as in RaggedRuns, the layout's `rows_each` is only the most that a span has.
void attend(Pipeline& pipeline, const Matrix& queries, const PagedKv& kv, int layer,
            const RowLayout& layout, Visibility visibility, const Matrix& out,
            const Buffer& first_rows = {});

// ---- Between attention.cpp and the kernels.

// In a pipeline, a block takes this many queries of one KV head.
inline constexpr int kStageQueries = 32;
inline constexpr int kMaxSlices = 32;

struct Attention {
  DType dtype = DType::BF16;
  Strided<const void> queries;
  KvPages kv;
  int pool_rows = 0;  // see KvPages::key_row()
  int layer = 0;
  const Span* spans = nullptr;
  int sequences = 0;
  int rows_each = 0;
  int heads = 0;
  Visibility visibility = Visibility::Causal;
  Strided<void> out;
  const std::int32_t* first_rows = nullptr;  // null unless the rows are ragged
  // In a pipeline, each context is cut into slices, and these blocks take equal runs of them.
  int slices = 1;
  int blocks = 1;
  int sequence_step = 1;  // from one item to the next, wrapping around
  // Blocks hand over their splits here.
  std::uint32_t* split_values = nullptr;  // [kStageQueries][places][head_size], not normalised
  std::uint32_t* split_totals = nullptr;  // [kStageQueries][places][max, sum]

  DRAFTGRAPH_PORTABLE int first_row(int sequence) const {
    return first_rows != nullptr ? first_rows[sequence] : sequence * rows_each;
  }
  DRAFTGRAPH_PORTABLE int row_count(int sequence) const {
    return first_rows != nullptr ? first_rows[sequence + 1] - first_rows[sequence] : rows_each;
  }
  DRAFTGRAPH_PORTABLE int group() const { return quotient(heads, kv.shape.heads); }
  DRAFTGRAPH_PORTABLE int handover_places() const { return 2 * blocks; }
  DRAFTGRAPH_PORTABLE int query_tiles(int each) const {
    return ceil_div(rows_each * group(), each);
  }
  DRAFTGRAPH_PORTABLE int stage_items() const {
    return sequences * kv.shape.heads * query_tiles(kStageQueries);
  }
  DRAFTGRAPH_PORTABLE int first_visible() const {
    return visibility == Visibility::CausalFromSecond ? 1 : 0;
  }
  // How many keys a span's row sees. Bounded by the table, so a wild span cannot stall the step.
  DRAFTGRAPH_PORTABLE int visible(const Span& span, int offset) const {
    if (span.slot < 0 || offset >= span.count) return 0;
    const std::int64_t end =
        std::int64_t{span.start} + (visibility == Visibility::WholeSpan ? span.count : offset + 1);
    const int capacity = kv.pages * kPageTokens;
    return end < 0 ? 0 : static_cast<int>(end < capacity ? end : capacity);
  }
};

GpuCode prompt_attention_on_gpu(const Rank& rank, const Attention& attention);

}  // namespace draftgraph::kernels
