// What a product does with its fp32 sums. gemm/epilogue.cuh has the kernels' version.
#pragma once

#include <cmath>
#include <functional>

#include "exchange/exchange.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::kernels {

// An epilogue sees one row of this many output columns at a time.
inline constexpr int kTileColumns = 128;

// The half of an RMSNorm that is applied to a product's sums; see Activations.
struct RowScale {
  Strided<const float> squares;  // null for an input that is not normed
  int parts = 0;
  float inverse_width = 0;
  float epsilon = 0;
  float gain_peak = 1;

  DRAFTGRAPH_PORTABLE float from_sum_of_squares(float sum) const {
    return squares.data == nullptr ? 1 : gain_peak * inverse_root(sum * inverse_width + epsilon);
  }
  DRAFTGRAPH_PORTABLE float of_row(int row) const {
    float sum = 0;
    for (int part = 0; part < parts; ++part) sum += squares.row(row)[part];
    return from_sum_of_squares(sum);
  }
};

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
  int first_layer = 0;
  const Span* spans = nullptr;
  int rows_each = 0;
  const float* query_gain = nullptr;
  const float* key_gains = nullptr;  // [layer - first_layer, head_size]
  const float* frequencies = nullptr;
  float epsilon = 0;
  float magnitude = 1;

  // Where a row goes.
  struct Place {
    int query_row = -1;        // negative for padding
    std::ptrdiff_t keys = -1;  // of the first layer's first head; negative without a block
    int position = 0;
  };
  // Where one of its heads goes.
  struct Destination {
    void* base = nullptr;
    std::ptrdiff_t offset = -1;   // negative: nowhere
    bool rotated = false;         // V is not
    const float* gain = nullptr;  // null for a head that is not normed
  };

  // Marks the slot if its span has rows that cannot be stored.
  DRAFTGRAPH_PORTABLE Place place(int row) const {
    const Span span = spans[quotient(row, rows_each)];
    const int offset = modulo(row, rows_each);
    if (span.slot < 0 || offset >= span.count) return {};
    const int position = span.start + offset;
    const std::ptrdiff_t keys = kv.key_offset(span.slot, position, first_layer, 0);
    if (keys < 0 || span.count > rows_each) kv.note_lost_row(span.slot);
    return {row, keys, position};
  }

  DRAFTGRAPH_PORTABLE Destination locate(const Place& row, int head) const {
    const KvShape& shape = kv.shape;
    if (head < query_heads) {
      if (row.query_row < 0) return {};
      return {queries.data, queries.index(row.query_row, head * shape.head_size), true, query_gain};
    }
    if (row.keys < 0) return {};
    const int page = quotient(head - query_heads, shape.heads);  // K, V, K, V, ...
    const int column = modulo(head - query_heads, shape.heads) * shape.head_size;
    const std::ptrdiff_t offset = row.keys + page * shape.page_elements() + column;
    if (page % 2 == 1) return {kv.pool, offset};
    const std::ptrdiff_t gain = static_cast<std::ptrdiff_t>(page / 2) * shape.head_size;
    return {kv.pool, offset, true, key_gains == nullptr ? nullptr : key_gains + gain};
  }
};

// Sums are scaled, then added up across ranks if the mailbox has peers, then given their bias, and
// then finished by `kind`.
struct Epilogue {
  enum class Kind : std::uint8_t { Store, Swiglu, Narrow, Residual, Rope };

  Kind kind = Kind::Store;
  DType dtype = DType::BF16;  // of the activations it writes
  bool applies_gelu = false;  // with Narrow
  int rows = 0;
  int columns = 0;
  int tile_columns = kTileColumns;  // fewer where that keeps heads whole
  RowScale scale;
  Mailbox mailbox;
  const float* bias = nullptr;
  Strided<void> out;  // fp32 for Store
  ResidualEpilogue residual;
  RopeEpilogue rope;

  DRAFTGRAPH_PORTABLE bool is_elementwise() const {
    return (kind == Kind::Store || kind == Kind::Swiglu) && !mailbox.has_peers() && bias == nullptr;
  }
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
