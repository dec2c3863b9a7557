#pragma once

#include <vector>

#include "draftgraph/drafter.hpp"
#include "model/decoder.hpp"

namespace draftgraph {

// One drafting algorithm on one rank. Drafter checks arguments before it passes a call on.
class DraftMethod {
 public:
  virtual ~DraftMethod() = default;

  virtual const DraftOutputs& outputs() const = 0;
  virtual KvCache& kv() = 0;
  // Of its weights and its own K and V.
  virtual const SwapSpace& space() const = 0;
  virtual const kernels::Workspace& workspace() const = 0;
  // The row counts of the passes that make up any insert, largest first.
  virtual std::vector<int> insert_sizes() const = 0;
  virtual void insert(Recorder& recorder, const Matrix& taps, const TapRows& rows) = 0;
  virtual void draft(Recorder& recorder, const Batch& batch) = 0;
};

}  // namespace draftgraph
