// The rows that pass from one op to the next, and the norms that are applied on the way.
#pragma once

#include "core/portable.hpp"

namespace draftgraph::kernels {

// The half of an RMSNorm that is applied to a product's sums; see Activations.
struct RowScale {
  Strided<const float> squares;  // null for an input that is not normed
  int parts = 0;
  float inverse_width = 0;
  float epsilon = 0;
  float gain_peak = 1;

  DRAFTGRAPH_PORTABLE float from_sum_of_squares(float sum) const {
    return squares.data == nullptr ? 1 : gain_peak * inverse_root(sum * inverse_width + epsilon);
  }
  DRAFTGRAPH_PORTABLE float sum_of_squares(int row) const {
    float sum = 0;
    for (int part = 0; part < parts; ++part) sum += squares.row(row)[part];
    return sum;
  }
  DRAFTGRAPH_PORTABLE float of_row(int row) const {
    return from_sum_of_squares(sum_of_squares(row));
  }
};

struct NormWeights {
  Buffer gain;  // fp32, divided by `peak` so that applying it early cannot overflow fp16
  float peak = 1;
  float epsilon = 0;
  Buffer shift;  // fp32. Only a LayerNorm has one, and only normalise() can apply that.
};

// The input of a product. An RMSNorm needs whole rows, which no block of its producer sees, so it
// is split: the producer applies the gain and leaves each tile's sum of squares, and the consumer
// scales its sums by the row's 1 / rms.
struct Activations {
  Matrix values;
  Matrix squares;  // [rows, tiles], fp32; empty when the values are used as they are
  float gain_peak = 1;
  float epsilon = 0;

  Activations slice_rows(int first, int count) const {
    return {values.slice_rows(first, count), squares.slice_rows(first, count), gain_peak, epsilon};
  }
  RowScale declare_scale(Launch& launch) const {
    return {reads<float>(launch, squares), squares.columns, 1 / static_cast<float>(values.columns),
            epsilon, gain_peak};
  }
};

}  // namespace draftgraph::kernels
