#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "draftgraph/error.hpp"
#include "support/scalars.hpp"

namespace draftgraph::kernels {
namespace {

// Adds one query's softmax-weighted values to `values`, and returns their total weight.
SplitTotal attend_one(const Attention& attention, int row, int head, std::span<float> values) {
  const int size = attention.kv.shape.head_size;
  const Span span = attention.spans[row / attention.rows_each];
  const std::vector<float> query = load_floats(attention.dtype, attention.queries.data,
                                               attention.queries.index(row, head * size), size);
  const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size));
  std::vector<float> vector(size);
  const auto load = [&](int position, std::ptrdiff_t page) {
    const std::ptrdiff_t key =
        attention.kv.key_offset(span.slot, position, attention.layer, head / attention.group());
    if (key < 0) {
      std::ranges::fill(vector, 0.0F);
    } else {
      load_floats(attention.dtype, attention.kv.pool,
                  key + page * attention.kv.shape.page_elements(), vector);
    }
  };

  std::vector<float> scores(attention.visible(span, row % attention.rows_each));
  SplitTotal total{-INFINITY, 0};
  for (int position = 0; position < std::ssize(scores); ++position) {
    load(position, 0);
    scores[position] = dot(query.data(), vector.data(), size) * scale;
    total.max = std::max(total.max, scores[position]);
  }
  for (int position = 0; position < std::ssize(scores); ++position) {
    load(position, 1);
    const float weight = std::exp2(scores[position] - total.max);
    total.sum += weight;
    for (int i = 0; i < size; ++i) values[i] += weight * vector[i];
  }
  return total;
}

void store_head(const Attention& attention, int query, std::vector<float> values, float sum) {
  for (float& value : values) value = sum == 0 ? 0 : value / sum;
  const int column = query % attention.heads * attention.kv.shape.head_size;
  store_floats(attention.dtype, attention.out.data,
               attention.out.index(query / attention.heads, column), values);
}

int query_count(const Attention& attention) {
  return attention.sequences * attention.rows_each * attention.heads;
}

// The twin puts all of a query's keys in its first split, so its bits do not depend on the batch.
void attend_on_cpu(const Attention& attention) {
  const std::size_t size = attention.kv.shape.head_size;
  for (int query = 0; query < query_count(attention); ++query) {
    std::vector<float> values(size);
    const SplitTotal total =
        attend_one(attention, query / attention.heads, query % attention.heads, values);
    if (attention.splits == 1) {
      store_head(attention, query, values, total.sum);
    } else {
      const std::size_t first_split = static_cast<std::size_t>(query) * attention.splits;
      attention.split_totals[first_split] = total;
      std::ranges::copy(values, attention.split_values + first_split * size);
    }
  }
}

void merge_splits_on_cpu(const Attention& attention) {
  const std::size_t size = attention.kv.shape.head_size;
  for (int query = 0; query < query_count(attention); ++query) {
    const std::size_t first_split = static_cast<std::size_t>(query) * attention.splits;
    const float* values = attention.split_values + first_split * size;
    store_head(attention, query, {values, values + size}, attention.split_totals[first_split].sum);
  }
}

}  // namespace

void attend(Recorder& recorder, const Matrix& queries, const PagedKv& kv, int layer,
            const RowLayout& layout, Visibility visibility, const Matrix& out) {
  const ScratchScope scope(recorder.rank());
  const int head_size = kv.shape.head_size;
  Launch launch{.name = "attention",
                .variant = concat("attention ", name_of(queries.dtype), " head ", head_size)};
  Attention attention{queries.dtype,
                      reads(launch, queries),
                      KvPages::declare(launch, kv, AccessMode::Read),
                      layer,
                      launch.reads<Span>(layout.spans.slice(0, layout.sequences * sizeof(Span))),
                      layout.sequences,
                      layout.rows_each,
                      queries.columns / head_size,
                      visibility};
  // Lengths are known only on the device, so the context is split as far as fills the SMs.
  const int blocks = layout.sequences * kv.shape.heads * attention.query_tiles();
  const int key_tiles = ceil_div(kv.block_tables.columns * kPageTokens, kKeyTile);
  attention.splits =
      std::clamp(recorder.rank().sm_budget() / blocks, 1, std::min(kMaxSplits, key_tiles));

  Launch merge{.name = "attention.merge", .variant = concat("merge ", name_of(queries.dtype))};
  attention.out = writes(attention.splits == 1 ? launch : merge, out);
  if (attention.splits > 1) {
    const std::size_t parts = static_cast<std::size_t>(query_count(attention)) * attention.splits;
    const Buffer values = recorder.scratch(parts * head_size * sizeof(float));
    const Buffer totals = recorder.scratch(parts * sizeof(SplitTotal));
    attention.split_values = launch.writes<float>(values);
    attention.split_totals = launch.writes<SplitTotal>(totals);
    merge.reads(values);
    merge.reads(totals);
  }
  if constexpr (kHasCuda) launch.gpu = attention_on_gpu(recorder.rank(), attention);
  launch.cpu = {Compute{[attention] { attend_on_cpu(attention); }}};
  recorder.launch(launch);
  if (attention.splits == 1) return;

  if constexpr (kHasCuda) merge.gpu = merge_splits_on_gpu(recorder.rank(), attention);
  merge.cpu = {Compute{[attention] { merge_splits_on_cpu(attention); }}};
  recorder.launch(merge);
}

}  // namespace draftgraph::kernels
