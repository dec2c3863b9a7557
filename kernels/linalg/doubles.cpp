#include "linalg/doubles.hpp"

#include <Eigen/Eigenvalues>
#include <algorithm>

#include "core/for_each.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

// Eigen is column-major, so this is the transpose of the memory.
Eigen::Map<Eigen::MatrixXd> flipped(const DoubleView& view) {
  return {view.data, view.columns, view.rows};
}

Doubles allocate(Rank& rank, int rows, int columns) {
  return {rank.allocate(sizeof(double) * rows * columns), rows, columns};
}

DoubleView declare(Launch& launch, const Doubles& values, AccessMode mode) {
  return {launch.declare<double>(values.buffer, mode), values.rows, values.columns,
          values.is_transposed};
}

// With no variant, since priming is collective and this work is one rank's own.
void run_now(Rank& rank, const Launch& launch) {
  Recorder(rank).launch(launch);
  rank.synchronize();
}

template <typename Action>
void run_for_cells(Rank& rank, Launch& launch, const Action& action, int rows, int columns) {
  set_cell_code(rank, launch, action, rows, columns);
  run_now(rank, launch);
}

template <typename T>
std::vector<T> download(Rank& rank, const Buffer& buffer) {
  std::vector<T> values(buffer.size() / sizeof(T));
  rank.download(std::as_writable_bytes(std::span(values)), buffer);
  return values;
}

void multiply_with_eigen(const DoubleView& a, const DoubleView& b, const DoubleView& out) {
  const auto times_a = [&](const auto& flipped_b) {
    if (a.is_transposed) {
      flipped(out).noalias() = flipped_b * flipped(a).transpose();
    } else {
      flipped(out).noalias() = flipped_b * flipped(a);
    }
  };
  if (b.is_transposed) {
    times_a(flipped(b).transpose());
  } else {
    times_a(flipped(b));
  }
}

}  // namespace

Doubles Doubles::last_rows(int count) const {
  const std::size_t row_bytes = sizeof(double) * columns;
  return {buffer.slice(row_bytes * (rows - count), row_bytes * count), count, columns};
}

Doubles widen(Rank& rank, const Matrix& values) {
  Doubles wide = allocate(rank, values.rows, values.columns);
  Launch launch{.name = "doubles.widen"};
  const DoubleConversion conversion{Elements::declare(launch, values, AccessMode::Read),
                                    {launch.writes<double>(wide.buffer), wide.columns},
                                    false,
                                    true};
  run_for_cells(rank, launch, conversion, values.rows, values.columns);
  return wide;
}

Matrix narrow(Rank& rank, const Doubles& values, DType dtype) {
  Matrix matrix = Matrix::allocate(rank, dtype, values.height(), values.width());
  Launch launch{.name = "doubles.narrow"};
  const DoubleConversion conversion{
      Elements::declare(launch, matrix, AccessMode::Write),
      {declare(launch, values, AccessMode::Read).data, values.columns},
      values.is_transposed};
  run_for_cells(rank, launch, conversion, matrix.rows, matrix.columns);
  return matrix;
}

bool is_finite(Rank& rank, const Doubles& values) {
  return std::ranges::all_of(download<double>(rank, values.buffer),
                             [](double value) { return std::isfinite(value); });
}

Doubles multiply(Rank& rank, const Doubles& a, const Doubles& b) {
  Doubles product = allocate(rank, a.height(), b.width());
  Launch launch{.name = "doubles.multiply"};
  const DoubleView first = declare(launch, a, AccessMode::Read);
  const DoubleView second = declare(launch, b, AccessMode::Read);
  const DoubleView out = declare(launch, product, AccessMode::Write);
  if constexpr (kHasCuda) launch.gpu = multiply_on_gpu(first, second, out);
  launch.cpu = {Compute{[=] { multiply_with_eigen(first, second, out); }}};
  run_now(rank, launch);
  return product;
}

void scale_rows(Rank& rank, const Doubles& values, const std::vector<double>& factors) {
  Launch launch{.name = "doubles.scale_rows"};
  const RowScaling scaling{{launch.writes<double>(values.buffer), values.columns},
                           launch.reads<double>(rank.allocate_copy(factors))};
  run_for_cells(rank, launch, scaling, values.rows, values.columns);
}

std::vector<double> decompose(Rank& rank, const Doubles& symmetric) {
  if (!is_finite(rank, symmetric)) {
    fail(ErrorCode::InvalidInput, "a matrix that holds NaN or infinity cannot be factored");
  }
  const Buffer values = rank.allocate(sizeof(double) * symmetric.rows);
  const Buffer failure = rank.allocate(sizeof(int));
  Launch launch{.name = "doubles.decompose"};
  const DoubleView matrix = declare(launch, symmetric, AccessMode::Write);
  auto* const rising = launch.writes<double>(values);
  auto* const failed = launch.writes<int>(failure);
  if constexpr (kHasCuda) launch.gpu = decompose_on_gpu(matrix, rising, failed);
  launch.cpu = {Compute{[=] {
    const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(flipped(matrix));
    *failed = solver.info();
    flipped(matrix) = solver.eigenvectors();
    std::ranges::copy(solver.eigenvalues(), rising);
  }}};
  run_now(rank, launch);
  if (download<int>(rank, failure).front() != 0) {
    fail(ErrorCode::Device, "the eigenvalues of a matrix of ", symmetric.rows,
         " rows did not converge");
  }
  return download<double>(rank, values);
}

}  // namespace draftgraph::kernels
