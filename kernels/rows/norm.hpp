// A norm as a launch of its own, for where it cannot be split between two products: a LayerNorm, or
// an input that is made of two normed halves.
#pragma once

#include "core/elements.hpp"
#include "draftgraph/rank.hpp"
#include "rows/activations.hpp"

namespace draftgraph::kernels {

// `sums` is fp32. `out` has any floating-point type, and may be `sums` itself.
void normalise(Recorder& recorder, const Matrix& sums, const NormWeights& weights,
               const Matrix& out);

// ---- Between norm.cpp and norm.cu.

struct RowNorm {
  Strided<const float> sums;
  int rows = 0;
  int columns = 0;
  const float* gain = nullptr;
  const float* shift = nullptr;  // with one, the row's mean is taken off first
  float gain_peak = 1;
  float epsilon = 0;
  Elements out;

  DRAFTGRAPH_PORTABLE float scale_for(float squares) const {
    return gain_peak * inverse_root(squares / static_cast<float>(columns) + epsilon);
  }
  DRAFTGRAPH_PORTABLE void finish(int row, int column, float scaled) const {
    out.set(row, column, scaled * gain[column] + (shift != nullptr ? shift[column] : 0));
  }
};

GpuCode normalise_on_gpu(const Rank& rank, const RowNorm& norm);

}  // namespace draftgraph::kernels
