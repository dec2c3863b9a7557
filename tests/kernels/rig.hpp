#pragma once

#include <string>

#include "gemm/product.hpp"
#include "sampling/logits.hpp"
#include "support/matrices.hpp"

namespace draftgraph::test {

struct Shape {
  const char* name;
  DType dtype;
  int hidden;
  int mlp;
  int heads;
  int kv_heads;
  int head_size;
  int vocabulary;
  int markov_rank;

  bool is_published() const { return vocabulary > 100'000; }
};

// Whose copies of an output must have the same bits, besides the eager run's and the replay's.
enum class Agreement : std::uint8_t {
  AllRanks,
  OneRank,
  None,  // not even those two, since only Case::traced writes it
};

struct Output {
  std::string name;
  Matrix matrix;
  Agreement agreement = Agreement::AllRanks;
};

// Where a scenario makes its inputs and names its outputs, for one rank.
class Rig {
 public:
  Rig(Rank& owner, const Shape& sizes, int rows);

  // The same on every rank, unless `per_rank`.
  Matrix random(DType dtype, int rows, int columns, float deviation, bool per_rank = false);
  Matrix weight(int rows, int columns);
  Buffer gains(int count);
  kernels::Activations normed_input(int rows);
  // Scattered pages of random K and V, enough for `positions` in each slot.
  kernels::CacheGroup paged_kv(int layers, int slots, int positions, int page_tokens = 16);
  kernels::ShardedLogits logits(const std::vector<Sequence>& sequences, int rows_each);

  // Names a matrix that the step changes.
  Matrix watch(const std::string& name, const Matrix& matrix,
               Agreement agreement = Agreement::AllRanks);
  void watch(const kernels::CacheGroup& kv, Agreement agreement = Agreement::AllRanks);
  // A new one, filled with junk so that an element that is never written shows.
  Matrix output(const std::string& name, DType dtype, int rows, int columns,
                Agreement agreement = Agreement::AllRanks);
  // The two outputs that a residual stream leaves for the next product.
  kernels::Activations normed_output(const std::string& name, int rows,
                                     Agreement agreement = Agreement::AllRanks);
  const std::vector<Output>& outputs() const { return outputs_; }

  Rank& rank;
  Shape shape;
  kernels::Workspace workspace;

 private:
  std::vector<Output> outputs_;
  int next_seed_ = 0;
};

// A mix of greedy, plain, top-k and top-p requests.
std::vector<Sequence> mixed_sequences(int count);

}  // namespace draftgraph::test
