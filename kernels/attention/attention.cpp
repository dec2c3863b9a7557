#include "attention/attention.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"
#include "pipeline/pipeline.hpp"

namespace draftgraph::kernels {
namespace {

// Adds one query's softmax-weighted values to `values`, and returns their total weight.
float attend_one(const Attention& attention, int sequence, int offset, int head,
                 std::span<float> values) {
  const int size = attention.kv.shape.head_size;
  const Span span = attention.spans[sequence];
  const int row = attention.first_row(sequence) + offset;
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

  std::vector<float> scores(attention.visible(span, offset));
  float max = -INFINITY;
  float sum = 0;
  for (int position = attention.first_visible(); position < std::ssize(scores); ++position) {
    load(position, 0);
    scores[position] = dot(query.data(), vector.data(), size) * scale;
    max = std::max(max, scores[position]);
  }
  for (int position = attention.first_visible(); position < std::ssize(scores); ++position) {
    load(position, 1);
    const float weight = std::exp2(scores[position] - max);
    sum += weight;
    add_scaled(values.data(), weight, vector.data(), size);
  }
  return sum;
}

// The twin does not split the context, so its bits do not depend on the batch.
void attend_on_cpu(const Attention& attention) {
  const int size = attention.kv.shape.head_size;
  for (int sequence = 0; sequence < attention.sequences; ++sequence) {
    for (int query = 0; query < attention.row_count(sequence) * attention.heads; ++query) {
      const int offset = query / attention.heads;
      const int head = query % attention.heads;
      std::vector<float> values(size);
      const float sum = attend_one(attention, sequence, offset, head, values);
      for (float& value : values) value = sum == 0 ? 0 : value / sum;
      store_floats(attention.dtype, attention.out.data,
                   attention.out.index(attention.first_row(sequence) + offset, head * size),
                   values);
    }
  }
}

// A stage reads K and V once for every few rows, so a longer span goes to the prompt kernel.
constexpr int kMostStageRows = 64;

// Neighbours in a batch tend to be long together, or to be padding together, so a block's run
// should not hold neighbours. Steps of the golden section spread any run evenly.
int scattering_step(int sequences) {
  int step = static_cast<int>(std::lround(sequences / std::numbers::phi));
  while (std::gcd(step, sequences) != 1) ++step;
  return step;
}

// Lengths are known only on the device, so every context counts the same.
void spread_over_blocks(Attention& attention, int budget) {
  constexpr int kFewestPages = 4;
  const int items = attention.stage_items();
  // It is worth a few idle SMs if every KV head gets as many, since the heads then stay in step.
  const int spare = budget % attention.kv.shape.heads;
  const int blocks = spare <= budget / 16 ? budget - spare : budget;
  attention.sequence_step = scattering_step(attention.sequences);
  const int most = std::clamp(ceil_div(attention.kv.pages, kFewestPages), 1, kMaxSlices);
  attention.slices = std::clamp(blocks / items, 1, most);
  const int slices = items * attention.slices;
  attention.blocks = std::min(blocks, slices);

  // Runs that straddle contexts cost more merging, which pays only if many SMs would idle.
  constexpr double kBusyEnough = 0.85;
  if (attention.slices < most && slices < kBusyEnough * blocks * ceil_div(slices, blocks)) {
    attention.slices = kMaxSlices;
    attention.blocks = blocks;
  }
}

}  // namespace

void attend(Pipeline& pipeline, const Matrix& queries, const PagedKv& kv, int layer,
            const RowLayout& layout, Visibility visibility, const Matrix& out,
            const Buffer& first_rows) {
  const int head_size = kv.shape.head_size;
  Launch launch{.name = "attention"};
  Attention attention{
      queries.dtype,
      reads(launch, queries),
      KvPages::declare(launch, kv, AccessMode::Read),
      static_cast<int>(kv.pool.size() / size_of(queries.dtype) / kv.shape.token_elements()),
      layer,
      launch.reads<Span>(layout.spans.slice(0, layout.sequences * sizeof(Span))),
      layout.sequences,
      layout.rows_each,
      queries.columns / head_size,
      visibility,
      writes(launch, out),
      launch.reads<std::int32_t>(first_rows)};
  launch.cpu = {Compute{[attention] { attend_on_cpu(attention); }}};
  if (layout.rows_each > kMostStageRows) {
    launch.variant = concat("prompt attention ", name_of(queries.dtype), " head ", head_size);
    if constexpr (kHasCuda) launch.gpu = prompt_attention_on_gpu(pipeline.rank(), attention);
    pipeline.launch_alone(launch);
    return;
  }
  if (kv.shape.suits_gpu()) spread_over_blocks(attention, pipeline.rank().sm_budget());
  if (attention.slices > 1) {
    const std::size_t parts = std::size_t{kStageQueries} * attention.handover_places();
    attention.split_values = launch.writes<std::uint32_t>(
        pipeline.workspace().handover().slice(0, parts * (head_size + 2) * sizeof(std::uint32_t)));
    attention.split_totals = attention.split_values + parts * head_size;
  }
  pipeline.add(launch, attention);
}

}  // namespace draftgraph::kernels
