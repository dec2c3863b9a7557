#include "kernels/rig.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "attention/attention.hpp"
#include "kernels/reference/paged_kv.hpp"
#include "model/layers/sharding.hpp"

namespace draftgraph::test {

Rig::Rig(Rank& owner, const Shape& sizes, int rows)
    : rank(owner),
      shape(sizes),
      workspace(owner, rows, sizes.hidden,
                std::max(kernels::product_handover_words(owner.sm_budget(), rows),
                         kernels::attention_handover_words(owner.sm_budget(), sizes.head_size))) {}

Matrix Rig::random(DType dtype, int rows, int columns, float deviation, bool per_rank) {
  return random_matrix(rank, dtype, rows, columns, deviation,
                       ++next_seed_ + (per_rank ? 1000 * rank.index() : 0));
}

Matrix Rig::weight(int rows, int columns) {
  return random(shape.dtype, rows, columns, 1 / std::sqrt(static_cast<float>(columns)), true);
}

Buffer Rig::gains(int count) {
  return rank.allocate_copy(random_floats(count, 1, 0.2F, ++next_seed_));
}

kernels::Activations Rig::normed_input(int rows) {
  const int tiles = kernels::ceil_div(shape.hidden, kernels::kTileColumns);
  return {
      random(shape.dtype, rows, shape.hidden, 1),
      upload_matrix(rank, DType::F32, tiles, random_floats(rows * tiles, 400, 60, ++next_seed_)), 2,
      1e-6F};
}

kernels::CacheGroup Rig::paged_kv(int layers, int slots, int positions, int page_tokens) {
  const int pages = kernels::ceil_div(positions, page_tokens);
  std::vector<float> blocks(static_cast<std::size_t>(slots) * pages);
  std::iota(blocks.begin(), blocks.end(), 0.0F);
  std::ranges::shuffle(blocks, std::mt19937(++next_seed_));
  kernels::CacheGroup kv{.shape = {shape.kv_heads, shape.head_size},
                         .page_tokens = page_tokens,
                         .block_table = upload_matrix(rank, DType::I32, pages, blocks)};
  const int width = kv.shape.token_elements();
  // A spare token lies between pages, so that their stride is not their size. V follows K, as TMA
  // needs, except in every second layer.
  for (int layer = 0; layer < layers; ++layer) {
    const Matrix both = random(shape.dtype, 2 * slots * pages, (page_tokens + 1) * width, 1);
    for (const int half : {layer % 2, 1 - layer % 2}) {
      kv.planes.push_back(both.slice_rows(half * slots * pages, slots * pages)
                              .slice_columns(0, page_tokens * width));
    }
  }
  kv.plane_addresses = rank.allocate_copy(kv.list_addresses());
  return kv;
}

void Rig::watch(const kernels::CacheGroup& kv, Agreement agreement) {
  for (int plane = 0; plane < 2 * kv.layers(); ++plane)
    watch(plane % 2 == 0 ? "keys" : "values", reference::tokens_of(kv, plane), agreement);
}

kernels::ShardedLogits Rig::logits(const std::vector<Sequence>& sequences, int rows_each) {
  const Range tokens =
      split_evenly(shape.vocabulary, kernels::kTokensPerDraw, rank.index(), rank.world_size(), "");
  return {random(DType::F32, static_cast<int>(sequences.size()) * rows_each, tokens.count, 3, true),
          rank.allocate_copy(sequences), rows_each, tokens.first, shape.vocabulary};
}

Matrix Rig::watch(const std::string& name, const Matrix& matrix, Agreement agreement) {
  outputs_.push_back({name, matrix, agreement});
  return matrix;
}

Matrix Rig::output(const std::string& name, DType dtype, int rows, int columns,
                   Agreement agreement) {
  Matrix matrix = watch(name, Matrix::allocate(rank, dtype, rows, columns), agreement);
  upload_all(rank, matrix.buffer, std::vector(matrix.buffer.size(), std::byte{0xff}));
  return matrix;
}

kernels::Activations Rig::normed_output(const std::string& name, int rows, Agreement agreement) {
  return {output(name, shape.dtype, rows, shape.hidden, agreement),
          output(name + " squares", DType::F32, rows,
                 kernels::ceil_div(shape.hidden, kernels::kTileColumns), agreement)};
}

std::vector<Sequence> mixed_sequences(int count) {
  const std::vector<SeededSampling> kinds{{1}, {0}, {0.7F, 20}, {1.3F, 0, 0.8F}, {0.9F, 200, 0.5F}};
  std::vector<Sequence> sequences;
  for (int i = 0; i < count; ++i) {
    sequences.push_back({i, 10 + i, 3 * i + 1, 4, kinds[i % kinds.size()]});
    sequences.back().sampling.seed = 77 + i;
  }
  return sequences;
}

}  // namespace draftgraph::test
