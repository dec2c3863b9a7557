// Dense linear algebra in fp64 on a rank's device, for work that is done once. Every call allocates
// and waits, so none can be captured. GPUs use cuBLASLt and cuSOLVER, and the twins Eigen.
#pragma once

#include <vector>

#include "core/elements.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// Row-major, with no gaps.
struct Doubles {
  Buffer buffer;
  int rows = 0;
  int columns = 0;
  bool is_transposed = false;  // `rows` and `columns` still describe the memory

  Doubles transposed() const { return {buffer, rows, columns, !is_transposed}; }
  int height() const { return is_transposed ? columns : rows; }
  int width() const { return is_transposed ? rows : columns; }
  Doubles last_rows(int count) const;
};

Doubles widen(Rank& rank, const Matrix& values);
Matrix narrow(Rank& rank, const Doubles& values, DType dtype);
bool is_finite(Rank& rank, const Doubles& values);
Doubles multiply(Rank& rank, const Doubles& a, const Doubles& b);
void scale_rows(Rank& rank, const Doubles& values, const std::vector<double>& factors);
// Replaces a symmetric matrix with its eigenvectors, as rows. Returns their values, which rise.
// Throws InvalidInput if it holds NaN or infinity.
std::vector<double> decompose(Rank& rank, const Doubles& symmetric);

// ---- Between doubles.cpp, doubles.cu and solver.cpp.

struct DoubleConversion {
  Elements narrow;
  Strided<double> wide;
  bool is_transposed = false;
  bool widens = false;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    double& value = is_transposed ? wide.row(column)[row] : wide.row(row)[column];
    if (widens) {
      value = narrow.get(row, column);
    } else {
      narrow.set(row, column, static_cast<float>(value));
    }
  }
};

struct RowScaling {
  Strided<double> values;
  const double* factors = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    values.row(row)[column] *= factors[row];
  }
};

// Doubles as an argument.
struct DoubleView {
  double* data = nullptr;
  int rows = 0;
  int columns = 0;
  bool is_transposed = false;
};

GpuCode multiply_on_gpu(const DoubleView& a, const DoubleView& b, const DoubleView& out);
// `failure` becomes nonzero if it does not converge.
GpuCode decompose_on_gpu(const DoubleView& symmetric, double* values, int* failure);

}  // namespace draftgraph::kernels
