// What a product does with its fp32 sums. gemm/epilogue.cuh and gemm/wide_epilogue.cuh have the
// kernels' versions.
#pragma once

#include <cmath>
#include <functional>

#include "exchange/exchange.hpp"
#include "rows/activations.hpp"
#include "rows/cache_spec.hpp"
#include "rows/row_plan.hpp"

namespace draftgraph::kernels {

// An epilogue sees one row of this many output columns at a time.
inline constexpr int kTileColumns = 128;

struct ResidualEpilogue {
  Strided<float> residual;
  bool accumulate = false;
  const float* gain = nullptr;
  Strided<void> scaled;
  Strided<float> squares;
  Strided<void> tap;  // may be null
};

struct RopeEpilogue {
  Strided<void> queries;
  int query_heads = 0;
  KvPages kv;
  RowPlaces places;
  const float* query_gain = nullptr;
  const float* key_gains = nullptr;  // [layer, head_size]
  const float* frequencies = nullptr;
  float epsilon = 0;
  float magnitude = 1;

  // Where a row goes.
  struct Place {
    int query_row = -1;        // negative for padding
    std::ptrdiff_t keys = -1;  // in each plane; negative without a page
    int position = 0;
  };
  // Where one of its heads goes.
  struct Destination {
    void* base = nullptr;
    std::ptrdiff_t offset = -1;   // negative: nowhere
    bool rotated = false;         // V is not
    const float* gain = nullptr;  // null for a head that is not normed
  };

  // Marks the slot if the row cannot be stored.
  DRAFTGRAPH_PORTABLE Place place(int row) const {
    const Row planned = places.rows[row];
    if (planned.is_padding()) return {};
    const std::ptrdiff_t keys = kv.offset_of(planned.run.slot, planned.index());
    if (keys < 0) kv.note_lost_row(planned.run.slot);
    return {row, keys, places.position(row)};
  }

  DRAFTGRAPH_PORTABLE Destination locate(const Place& row, int head) const {
    const KvShape& shape = kv.shape;
    if (head < query_heads) {
      if (row.query_row < 0) return {};
      return {queries.data, queries.index(row.query_row, head * shape.head_size), true, query_gain};
    }
    if (row.keys < 0) return {};
    const int plane = quotient(head - query_heads, shape.heads);  // K, V, K, V, ...
    const int column = modulo(head - query_heads, shape.heads) * shape.head_size;
    if (plane % 2 == 1) return {kv.planes[plane], row.keys + column};
    const std::ptrdiff_t gain = static_cast<std::ptrdiff_t>(plane / 2) * shape.head_size;
    return {kv.planes[plane], row.keys + column, true,
            key_gains == nullptr ? nullptr : key_gains + gain};
  }
};

// Sums are scaled, then added up across ranks if the mailbox has peers, then given their bias, and
// then finished by `kind`.
struct Epilogue {
  // Only a wide product has Winners.
  enum class Kind : std::uint8_t { Store, Swiglu, Narrow, Residual, Rope, Winners };

  Kind kind = Kind::Store;
  DType dtype = DType::BF16;  // of the activations it writes
  bool applies_gelu = false;  // with Narrow
  int rows = 0;
  int columns = 0;
  int tile_columns = kTileColumns;  // another number where that keeps heads whole
  RowScale scale;
  Mailbox mailbox;
  const float* bias = nullptr;
  Strided<void> out;  // fp32 for Store, and Candidates for Winners
  ResidualEpilogue residual;
  RopeEpilogue rope;

  DRAFTGRAPH_PORTABLE bool is_elementwise() const {
    return (kind == Kind::Store || kind == Kind::Swiglu) && !mailbox.has_peers() && bias == nullptr;
  }
  bool has_wide_heads() const { return tile_columns > kTileColumns; }
  DRAFTGRAPH_PORTABLE int tiles() const { return quotient_up(columns, tile_columns); }
};

DRAFTGRAPH_PORTABLE inline float swiglu(float gate, float up) { return gate * sigmoid(gate) * up; }

// In GPT-2's form, with tanh.
DRAFTGRAPH_PORTABLE inline float gelu(float x) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  return x * sigmoid(kTwiceRootOfTwoOverPi * (x + 0.044715F * x * x * x));
}

// The twin. Appends steps that take [rows, columns] sums from `produce` and apply the epilogue.
void apply_epilogue_on_cpu(Launch& launch, const PeerExchange& exchange, const Epilogue& epilogue,
                           const std::function<void(Strided<float>)>& produce);

}  // namespace draftgraph::kernels
