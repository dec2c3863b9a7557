// Compares kernels with their twins on the same random inputs.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "draftgraph/testing.hpp"
#include "ops/pipeline.hpp"
#include "support/logits.hpp"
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

// Where a scenario makes its inputs and names its outputs, for one rank.
class Rig {
 public:
  Rig(Rank& owner, const Shape& sizes, int rows)
      : rank(owner), shape(sizes), workspace(owner, rows, sizes.hidden) {}

  // The same on every rank, unless `per_rank`.
  Matrix random(DType dtype, int rows, int columns, float deviation, bool per_rank = false);
  Matrix weight(int rows, int columns);
  Buffer gains(int count);
  kernels::Activations normed_input(int rows);
  // Scattered blocks of random K and V, enough for `positions` in each slot.
  kernels::PagedKv paged_kv(int layers, int slots, int positions);
  kernels::ShardedLogits logits(const std::vector<Sequence>& sequences, int rows_each);

  // Every rank must get the same bits, unless `per_rank`. Int32 matrices must match the twin's
  // exactly.
  Matrix watch(const std::string& name, const Matrix& matrix, bool per_rank = false);
  // A new matrix, filled with junk so that an element that is never written shows.
  Matrix output(const std::string& name, DType dtype, int rows, int columns, bool per_rank = false);
  // A stand-in for a pool, so that the error is relative to what is written and not to all of it.
  Buffer watch_from_zeros(const std::string& name, const Buffer& pool);

  Step in_pipeline(const std::function<void(kernels::Pipeline&)>& ops) const {
    return [this, ops](Recorder& recorder) { kernels::run_pipeline(recorder, workspace, ops); };
  }

  Rank& rank;
  Shape shape;
  kernels::Workspace workspace;

 private:
  friend class Parity;
  struct Watched {
    Matrix matrix;
    bool per_rank = false;
  };
  // A later entry for a name wins. The earlier stays, as freeing it mid-step could deadlock.
  std::multimap<std::string, Watched> watched_;
  int next_seed_ = 0;
};

class Parity : public BackendTest {
 protected:
  using Scenario = std::function<Step(Rig&)>;

  // The tiny pair's, one that divides by nothing, and, on a GPU, the published ones.
  static std::vector<Shape> shapes();
  // The backend replays a graph of the step; the twins run it eagerly. So on the CPU model this
  // checks only that capture changes nothing and that ranks agree.
  void expect_matches_twin(const Shape& shape, int world_size, const Scenario& scenario);

 private:
  struct Result {
    std::vector<float> values;
    bool exact = false;
    bool per_rank = false;
  };
  using Results = std::vector<std::map<std::string, Result>>;
  static Results run(RankGroup& group, const Shape& shape, const Scenario& scenario, bool captured);
};

// A mix of greedy, plain, top-k and top-p requests.
std::vector<Sequence> mixed_sequences(int count);

}  // namespace draftgraph::test
