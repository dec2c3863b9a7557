#include "kernels/parity.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/sharding.hpp"

namespace draftgraph::test {
namespace {

constexpr double kTolerance = 1e-2;
constexpr int kMaxRows = 512;

double relative_error(const std::vector<float>& values, const std::vector<float>& reference) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < reference.size(); ++i) {
    error += std::pow(double{values[i]} - reference[i], 2);
    size += std::pow(reference[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

}  // namespace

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

Matrix Rig::watch(const std::string& name, const Matrix& matrix, bool per_rank) {
  watched_.emplace(name, Watched{matrix, per_rank});
  return matrix;
}

Matrix Rig::output(const std::string& name, DType dtype, int rows, int columns, bool per_rank) {
  Matrix matrix = watch(name, Matrix::allocate(rank, dtype, rows, columns), per_rank);
  upload_all(rank, matrix.buffer, std::vector(matrix.buffer.size(), std::byte{0xff}));
  return matrix;
}

Buffer Rig::watch_from_zeros(const std::string& name, const Buffer& pool) {
  const int elements = static_cast<int>(pool.size() / size_of(shape.dtype));
  return watch(name, Matrix::allocate(rank, shape.dtype, 1, elements)).buffer;
}

std::vector<Shape> Parity::shapes() {
  std::vector<Shape> all{{"tiny bf16", DType::BF16, 192, 512, 4, 2, 64, 2048, 32},
                         {"tiny fp16", DType::F16, 192, 512, 4, 2, 64, 2048, 32},
                         {"ragged", DType::BF16, 150, 77, 9, 3, 24, 1003, 13}};
  if (on_gpu()) {
    all.push_back({"qwen3-4b", DType::BF16, 2560, 9728, 32, 8, 128, 151936, 256});
    all.push_back({"llama-3.2-1b", DType::BF16, 2048, 8192, 32, 8, 64, 128256, 256});
    all.push_back({"qwen3-8b fp16", DType::F16, 4096, 12288, 32, 8, 128, 151936, 256});
  }
  return all;
}

Parity::Results Parity::run(RankGroup& group, const Shape& shape, const Scenario& scenario,
                            bool captured) {
  Results results(group.world_size());
  group.run([&](Rank& rank) {
    Rig rig(rank, shape, kMaxRows);
    const Step step = scenario(rig);
    if (captured) {
      rank.prime(step);
      rank.graphs().capture({}, rank.stream(), step);
      rank.barrier();
      rank.graphs().replay({});
      rank.synchronize();
      rank.barrier();
    } else {
      run_step(rank, step);
    }
    rank.check_status();
    for (const auto& [name, watched] : rig.watched_) {
      results[rank.index()][name] = {download_matrix(rank, watched.matrix),
                                     watched.matrix.dtype == DType::I32, watched.per_rank};
    }
  });
  return results;
}

void Parity::expect_matches_twin(const Shape& shape, int world_size, const Scenario& scenario) {
  const Results found = run(*make_group(world_size), shape, scenario, true);
  RankGroup virtual_group(make_cpu_driver(1), std::vector<int>(world_size));
  const Results twins = run(virtual_group, shape, scenario, false);
  ASSERT_FALSE(twins.front().empty());
  for (int rank = 0; rank < world_size; ++rank) {
    for (const auto& [name, twin] : twins[rank]) {
      SCOPED_TRACE(concat(shape.name, ": ", name, " on rank ", rank, " of ", world_size));
      const std::vector<float>& values = found[rank].at(name).values;
      if (twin.exact) {
        EXPECT_EQ(values, twin.values);
      } else {
        EXPECT_LT(relative_error(values, twin.values), kTolerance);
      }
      EXPECT_TRUE(twin.per_rank || values == found[0].at(name).values) << "the ranks disagree";
    }
  }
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
