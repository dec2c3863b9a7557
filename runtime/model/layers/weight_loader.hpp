#pragma once

#include <string>
#include <vector>

#include "draftgraph/checkpoint.hpp"
#include "draftgraph/swap_space.hpp"
#include "gemm/product.hpp"
#include "model/checkpoint/tensor_audit.hpp"
#include "model/layers/row_copier.hpp"

namespace draftgraph {

// Which of a model's equal parts to load.
struct ShardIndex {
  int index = 0;
  int count = 1;
};

// Brings one rank's part of a checkpoint to its device, in the type that it will compute in.
class WeightLoader {
 public:
  WeightLoader(Rank& rank, const Checkpoint& checkpoint, DType dtype, bool pin_host_memory = true)
      : WeightLoader(rank, checkpoint, dtype, {rank.index(), rank.world_size()}, pin_host_memory) {}
  // A shard other than the rank's own gives wrong results. It serves to time that shard alone.
  WeightLoader(Rank& rank, const Checkpoint& checkpoint, DType dtype, ShardIndex shard,
               bool pin_host_memory = true)
      : rank_(rank),
        checkpoint_(checkpoint),
        dtype_(dtype),
        shard_(shard),
        space_(rank, pin_host_memory),
        copier_(rank),
        audit_(checkpoint, rank.device_info().holds_data) {}

  // Where all that it puts on the device is.
  const SwapSpace& space() const noexcept { return space_; }
  Rank& rank() const noexcept { return rank_; }
  DType dtype() const noexcept { return dtype_; }
  ShardIndex shard() const noexcept { return shard_; }
  const Checkpoint& checkpoint() const noexcept { return checkpoint_; }
  TensorAudit& audit() const noexcept { return audit_; }

  // float_tensor() of its own checkpoint.
  HostTensor read(const std::string& name, const std::vector<std::int64_t>& shape) const;
  // A bias that is stored for a layer with none means that the config is another model's.
  void refuse_bias(const std::string& weight_name) const;
  // For layers with no bias. `rows` and `columns` are the stored shape.
  WeightPart rows_of(const std::string& name, int rows, int columns, Range kept) const;
  WeightPart columns_of(const std::string& name, int rows, int columns, Range kept) const;

  // The parts' rows, one part after another.
  Matrix stack(const std::vector<WeightPart>& parts, MemoryKind kind = MemoryKind::Device) const;
  // Some of a part's rows, in the order given.
  Matrix pick(const WeightPart& part, const std::vector<int>& rows) const;
  // A row of `even`, then a row of `odd`, and so on.
  Matrix interleave(const WeightPart& even, const WeightPart& odd,
                    MemoryKind kind = MemoryKind::Device) const;

  // Whether two stored matrices of this shape have the same type and bytes in the `kept` rows.
  bool same_rows(const std::string& first, const std::string& second, int rows, int columns,
                 Range kept) const;

  std::vector<float> floats(const std::string& name, const std::vector<std::int64_t>& shape) const;
  template <typename T>
  Buffer upload(const std::vector<T>& values) const {
    return upload_bytes(std::as_bytes(std::span(values)));
  }
  kernels::NormWeights norm(const std::string& name, int size, float epsilon) const;

 private:
  Buffer upload_bytes(std::span<const std::byte> bytes) const;
  Matrix gather(const std::vector<SourceRow>& rows, MemoryKind kind) const;

  Rank& rank_;
  const Checkpoint& checkpoint_;
  DType dtype_;
  ShardIndex shard_;
  SwapSpace space_;
  mutable RowCopier copier_;
  mutable TensorAudit audit_;
};

}  // namespace draftgraph
