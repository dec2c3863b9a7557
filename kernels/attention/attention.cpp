#include "attention/attention.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"
#include "pipeline/wide_kernel.hpp"

namespace draftgraph::kernels {
namespace {

// Where each of a row's visible keys starts in a plane; negative for one with no page.
std::vector<std::ptrdiff_t> find_keys(const KvPages& kv, int slot, const VisibleKeys& visible) {
  std::vector<std::ptrdiff_t> offsets;
  for (int key = visible.begin; key < visible.end; ++key) {
    if (visible.bits_from(key) % 2 == 1) offsets.push_back(kv.offset_of(slot, key));
  }
  return offsets;
}

void attend_one(const Attention& attention, int row, int head,
                const std::vector<std::ptrdiff_t>& keys) {
  const int size = attention.kv.shape.head_size;
  const std::vector<float> query = load_floats(attention.dtype, attention.queries.data,
                                               attention.queries.index(row, head * size), size);
  const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size));
  const int column = head / attention.group * size;
  std::vector<float> vector(size);
  const auto load = [&](int plane, std::ptrdiff_t offset) {
    if (offset < 0) {
      std::ranges::fill(vector, 0.0F);
    } else {
      load_floats(attention.dtype, attention.kv.planes[plane], offset + column, vector);
    }
  };
  std::vector<float> scores(keys.size());
  float max = -INFINITY;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    load(0, keys[i]);
    scores[i] = dot(query.data(), vector.data(), size) * scale;
    max = std::max(max, scores[i]);
  }
  std::vector<float> values(size);
  float sum = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    load(1, keys[i]);
    const float weight = std::exp2(scores[i] - max);
    sum += weight;
    add_scaled(values.data(), weight, vector.data(), size);
  }
  for (float& value : values) value = sum == 0 ? 0 : value / sum;
  store_floats(attention.dtype, attention.out.data, attention.out.index(row, head * size), values);
}

// The twin does not split a row's keys, so its bits do not depend on the batch.
void attend_on_cpu(const Attention& attention, std::span<const Row> rows) {
  for (int row = 0; row < std::ssize(rows); ++row) {
    if (rows[row].is_padding()) continue;
    const auto keys = find_keys(attention.kv, rows[row].run.slot, attention.visible[row]);
    for (int head = 0; head < attention.group * attention.kv.shape.heads; ++head)
      attend_one(attention, row, head, keys);
  }
}

// Partial results, each of one slab.
std::size_t count_partials(int blocks, int queries, int head_size) {
  return std::size_t{2} * blocks * queries * ceil_div(head_size, kSlabColumns);
}

std::size_t count_words(int blocks, int queries, int head_size) {
  return count_partials(blocks, queries, head_size) * (kSlabColumns + 2);
}

template <int kSize>
FusedKernel layers_kernel(const char* name) {
  FusedKernel kernel{name, set_of(StageKind::Product, attention_kind(kSize))};
  if constexpr (kHasCuda) kernel.code = layers_on_gpu<kSize>;
  return kernel;
}

// Nothing unless one TMA copy can bring a whole head's K and V for a box of tokens. With a copy for
// each 64 columns of K or V, a pass over a long context takes a seventh longer on an H100.
TensorView view_for_tma(const CacheGroup& kv, int box_tokens) {
  constexpr std::int64_t kLongestStride = std::int64_t{1} << 39;  // in 16-bit values
  const Matrix& keys = kv.planes[0];
  const auto address = [](const Matrix& plane) {
    return std::bit_cast<std::int64_t>(plane.buffer.data());
  };
  const std::int64_t distance = (address(kv.planes[1]) - address(keys)) / 2;
  const int size = kv.shape.head_size;
  if (kv.page_tokens % box_tokens != 0 || size != padded_head_size(size) || distance <= 0 ||
      distance >= kLongestStride) {
    return {};
  }
  const int width = kv.shape.token_elements();
  return {keys.buffer.data(), kv.page_tokens, width, width,   box_tokens,
          keys.rows,          keys.stride,    size,  distance};
}

Stage as_stage(const Attention& attention, const CacheGroup& kv, const TensorView& pages,
               bool is_wide) {
  const int size = padded_head_size(kv.shape.head_size);
  const StageKind wide_kind = size == 64 ? StageKind::WideAttention64 : StageKind::WideAttention128;
  return {.arguments = StageArguments::of(is_wide ? wide_kind : attention_kind(size), attention),
          .kernel = is_wide       ? wide_kernel()
                    : size == 64  ? layers_kernel<64>("products and heads of 64")
                    : size == 128 ? layers_kernel<128>("products and heads of 128")
                                  : layers_kernel<256>("products and heads of 256"),
          .dtype = attention.dtype,
          .tensors = {pages},
          .refusal = kv.shape.gpu_refusal()};
}

}  // namespace

std::size_t attention_handover_words(int sms, int head_size) {
  return head_size <= 128 ? count_words(sms * kWideGroups, kMostWideQueries, head_size)
                          : count_words(sms, kStageQueries, head_size);
}

void attend(Pipeline& pipeline, const Matrix& queries, const CacheGroup& kv,
            const AttentionPlan& plan) {
  const WorkShape& shape = plan.shape;
  const int head_size = kv.shape.head_size;
  Launch launch{.name = "attention"};
  Attention attention{queries.dtype,
                      reads(launch, queries),
                      KvPages::declare(launch, kv, AccessMode::Read),
                      shape.group,
                      launch.reads<VisibleKeys>(plan.visible),
                      launch.reads<Piece>(plan.pieces),
                      writes(launch, plan.out)};
  const std::span rows(launch.reads<Row>(plan.rows.rows), plan.rows.count);
  launch.cpu = {Compute{[attention, rows] { attend_on_cpu(attention, rows); }}};

  if (!shape.splits_items()) {
    launch.variant = concat("prompt attention ", name_of(queries.dtype), " head ", head_size);
    if constexpr (kHasCuda) {
      const TensorView pages = view_for_tma(kv, kHopperBoxTokens);
      launch.gpu = prompt_attention_on_gpu(pipeline.rank(), attention, pages, shape.blocks);
    }
    pipeline.launch_alone(launch);
    return;
  }
  attention.merges = launch.reads<QueryTile>(plan.merges);
  attention.blocks = shape.blocks;
  attention.most_queries = std::min(shape.tile_queries, plan.rows.longest_run * shape.group);
  attention.split_values = launch.writes<std::uint32_t>(first_of<std::uint32_t>(
      pipeline.workspace().handover(), count_words(shape.blocks, shape.tile_queries, head_size)));
  attention.split_totals =
      attention.split_values +
      count_partials(shape.blocks, shape.tile_queries, head_size) * kSlabColumns;
  const TensorView pages = view_for_tma(kv, kBoxTokens);
  attention.suits_tma = pages.data != nullptr;
  pipeline.add(launch, as_stage(attention, kv, pages, shape.blocks > pipeline.rank().sm_budget()));
}

}  // namespace draftgraph::kernels
