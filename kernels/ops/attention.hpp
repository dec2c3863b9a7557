// Grouped-query attention over paged K and V, which already hold the rows' own positions.
#pragma once

#include "draftgraph/rank.hpp"
#include "support/paged_kv.hpp"

namespace draftgraph::kernels {

enum class Visibility : std::uint8_t {
  Causal,
  WholeSpan,  // every row sees the context and all of its span, both ways
};

// On a GPU, head sizes are multiples of 8 up to this.
inline constexpr int kMaxGpuHeadSize = 128;

// `queries` and `out` are [rows, heads x head_size]. Padding rows come out as zeros.
void attend(Recorder& recorder, const Matrix& queries, const PagedKv& kv, int layer,
            const RowLayout& layout, Visibility visibility, const Matrix& out);

// ---- Between attention.cpp and attention.cu.

// A block takes this many queries of one KV head, and keys this many at a time.
inline constexpr int kQueryTile = 64;
inline constexpr int kKeyTile = 64;
inline constexpr int kMaxSplits = 32;

struct SplitTotal {
  float max;  // in base-2 exponents
  float sum;
};

struct Attention {
  DType dtype = DType::BF16;
  Strided<const void> queries;
  KvPages kv;
  int layer = 0;
  const Span* spans = nullptr;
  int sequences = 0;
  int rows_each = 0;
  int heads = 0;
  Visibility visibility = Visibility::Causal;
  Strided<void> out;  // written by the merge if there is more than one split
  int splits = 1;
  float* split_values = nullptr;       // [rows x heads][splits][head_size], not normalised
  SplitTotal* split_totals = nullptr;  // [rows x heads][splits]

  DRAFTGRAPH_PORTABLE int group() const { return heads / kv.shape.heads; }
  DRAFTGRAPH_PORTABLE int query_tiles() const { return ceil_div(rows_each * group(), kQueryTile); }
  // How many keys a span's row sees. Bounded by the table, so a wild span cannot stall the step.
  DRAFTGRAPH_PORTABLE int visible(const Span& span, int offset) const {
    if (span.slot < 0 || offset >= span.count) return 0;
    const std::int64_t end =
        std::int64_t{span.start} + (visibility == Visibility::Causal ? offset + 1 : span.count);
    const int capacity = kv.pages * kPageTokens;
    return end < 0 ? 0 : static_cast<int>(end < capacity ? end : capacity);
  }
};

GpuCode attention_on_gpu(const Rank& rank, const Attention& attention);
GpuCode merge_splits_on_gpu(const Rank& rank, const Attention& attention);

}  // namespace draftgraph::kernels
