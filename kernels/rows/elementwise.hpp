// Ops that work out each value of a matrix on its own. They take any floating-point types.
#pragma once

#include <algorithm>

#include "core/elements.hpp"
#include "pipeline/pipeline.hpp"
#include "rows/activations.hpp"
#include "rows/row_plan.hpp"

namespace draftgraph::kernels {

void copy_values(Recorder& recorder, const Matrix& from, const Matrix& to);

// `count` rows from the `first` on, of every `rows_each`. In scratch, or in place for one sequence.
Activations pick_rows(Pipeline& pipeline, const Activations& rows, int rows_each, int first,
                      int count);

// Adds each row's learned position. Positions past the table take its last row.
void add_positions(Recorder& recorder, const Matrix& table, const RowPlan& plan,
                   const Matrix& sums);

// to[row, i] = from[row, columns[i]], or minus infinity where that int32 is negative.
void spread_logits(Recorder& recorder, const Matrix& from, const Buffer& columns, const Matrix& to);

// Adds the outer product of each row with itself, leaving out the plan's padding if there is one.
void add_to_covariance(Recorder& recorder, const Activations& inputs, const RowPlan& plan,
                       const Matrix& covariance);

// ---- Between elementwise.cpp and elementwise.cu. Most are called once for each value.

struct ValueCopy {
  Elements from;
  Elements to;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    to.set(row, column, from.get(row, column));
  }
};

struct PositionSum {
  Elements table;
  int positions = 0;
  RowPlaces places;
  Strided<float> sums;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    const int position = std::max(0, std::min(places.position(row), positions - 1));
    sums.row(row)[column] += table.get(position, column);
  }
};

struct LogitSpread {
  Strided<const float> from;
  const std::int32_t* columns = nullptr;
  Strided<float> to;
  int count = 0;

  // A thread with one value would spend its time starting, and waiting for two loads.
  static constexpr int kEach = 8;
  DRAFTGRAPH_PORTABLE int lanes() const { return ceil_div(count, kEach * 32) * 32; }

  DRAFTGRAPH_PORTABLE void operator()(int row, int lane) const {
    float values[kEach];
    for (int i = 0; i < kEach; ++i) {
      const int source = columns[std::min(lane + i * lanes(), count - 1)];
      values[i] = source < 0 ? -INFINITY : from.row(row)[source];
    }
    for (int i = 0; i < kEach; ++i) {
      if (lane + i * lanes() < count) to.row(row)[lane + i * lanes()] = values[i];
    }
  }
};

struct CovarianceSum {
  Elements inputs;
  const float* weights = nullptr;  // for each row
  int rows = 0;
  Strided<float> covariance;

  DRAFTGRAPH_PORTABLE void operator()(int i, int j) const {
    float sum = 0;
    for (int row = 0; row < rows; ++row) {
      if (weights[row] != 0) sum += inputs.get(row, i) * weights[row] * inputs.get(row, j);
    }
    covariance.row(i)[j] += sum;
  }
};

struct CovarianceWeight {
  RowScale scale;
  RowPlaces places;
  float* weights = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    const float factor = scale.of_row(row);
    weights[row] = places.rows == nullptr || !places.rows[row].is_padding() ? factor * factor : 0;
  }
};

}  // namespace draftgraph::kernels
