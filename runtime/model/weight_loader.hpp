#pragma once

#include <string>
#include <vector>

#include "draftgraph/checkpoint.hpp"
#include "model/sharding.hpp"
#include "ops/product.hpp"

namespace draftgraph {

// A window of a stored matrix.
struct WeightPart {
  HostTensor tensor;
  int stored_columns = 0;
  Range rows;
  Range columns;
};

// Which of a model's equal parts to load.
struct ShardIndex {
  int index = 0;
  int count = 1;
};

// Brings one rank's part of a checkpoint to its device, in the type that it will compute in.
class WeightLoader {
 public:
  WeightLoader(Rank& rank, const Checkpoint& checkpoint, DType dtype)
      : WeightLoader(rank, checkpoint, dtype, {rank.index(), rank.world_size()}) {}
  // A shard other than the rank's own gives wrong results. It serves to time that shard alone.
  WeightLoader(Rank& rank, const Checkpoint& checkpoint, DType dtype, ShardIndex shard)
      : rank_(rank), checkpoint_(checkpoint), dtype_(dtype), shard_(shard) {}

  Rank& rank() const noexcept { return rank_; }
  DType dtype() const noexcept { return dtype_; }
  ShardIndex shard() const noexcept { return shard_; }
  const Checkpoint& checkpoint() const noexcept { return checkpoint_; }

  // `rows` and `columns` are the stored shape.
  WeightPart rows_of(const std::string& name, int rows, int columns, Range kept) const;
  WeightPart columns_of(const std::string& name, int rows, int columns, Range kept) const;

  // The parts' rows, one part after another.
  Matrix stack(const std::vector<WeightPart>& parts) const;
  // A row of `even`, then a row of `odd`, and so on.
  Matrix interleave(const WeightPart& even, const WeightPart& odd) const;

  // Whether two stored matrices of this shape have the same type and bytes in the `kept` rows.
  bool same_rows(const std::string& first, const std::string& second, int rows, int columns,
                 Range kept) const;

  std::vector<float> floats(const std::string& name, const std::vector<std::int64_t>& shape) const;
  kernels::NormWeights norm(const std::string& name, int size, float epsilon) const;

 private:
  struct SourceRow {
    const WeightPart* part;
    int row;
  };
  HostTensor unbiased(const std::string& name, int rows, int columns) const;
  Matrix upload(const std::vector<SourceRow>& rows) const;

  Rank& rank_;
  const Checkpoint& checkpoint_;
  DType dtype_;
  ShardIndex shard_;
};

}  // namespace draftgraph
