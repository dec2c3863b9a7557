#include "kernels/rig.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "model/layers/sharding.hpp"

namespace draftgraph::test {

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

kernels::PagedKv Rig::paged_kv(int layers, int slots, int positions) {
  const kernels::KvShape kv{layers, shape.kv_heads, shape.head_size};
  const int pages = kernels::ceil_div(positions, kernels::kPageTokens);
  std::vector<float> blocks(static_cast<std::size_t>(slots) * pages);
  std::iota(blocks.begin(), blocks.end(), 0.0F);
  std::ranges::shuffle(blocks, std::mt19937(++next_seed_));
  return {random(shape.dtype, slots * pages, static_cast<int>(kv.block_elements()), 1).buffer, kv,
          upload_matrix(rank, DType::I32, pages, blocks)};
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
