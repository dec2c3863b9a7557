// A rank's shard of a linear layer.
#pragma once

#include <string>
#include <vector>

#include "model/layers/decoder_config.hpp"
#include "model/layers/weight_loader.hpp"

namespace draftgraph {

struct Linear {
  kernels::Weight weight;
  Buffer bias;
  Matrix covariance;  // of its inputs so far; empty unless a LinearWatcher wants it

  // Returns its product with `input`, after adding that to the covariance, if it has one.
  kernels::Product on(kernels::Pipeline& pipeline, const std::string& name,
                      const kernels::Activations& input, const kernels::RowPlan& rows = {}) const;
};

struct LoadedMatrix {
  std::string key;
  Matrix weight;
  int stored_rows = 0;               // more, for a head that is padded further than its target's
  std::vector<std::string> tensors;  // that factors would replace
};

// A Checkpoint that is also one of these sees each matrix that could be factored, as it is loaded.
class LinearWatcher {
 public:
  virtual ~LinearWatcher() = default;

  // Returns the Linear's `covariance`.
  virtual Matrix watch(const LoadedMatrix& matrix) const = 0;
};

// Stored modules that read the same input, and this rank's part of each.
struct Modules {
  struct One {
    std::string name;
    int outputs = 0;
    Range rows;
    int paired_head_size = 0;  // as in WeightPart
  };

  std::string key;  // in a Factoring; empty if they are never factored
  std::vector<One> each;
  int inputs = 0;
  Range columns;
  bool has_bias = false;
  bool interleaves = false;  // the rows of its two modules
};

Linear load_linear(const WeightLoader& loader, const DecoderConfig& config, const Modules& modules,
                   MemoryKind kind = MemoryKind::Device);

// Calls the checkpoint's LinearWatcher, if it is one.
Matrix show_to_watcher(const WeightLoader& loader, const LoadedMatrix& matrix);

}  // namespace draftgraph
