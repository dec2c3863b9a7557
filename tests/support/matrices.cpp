#include "support/matrices.hpp"

#include "bench/random_values.hpp"
#include "core/scalars.hpp"

namespace draftgraph::test {

Matrix upload_matrix(Rank& rank, DType dtype, int columns, const std::vector<float>& values) {
  Matrix matrix = Matrix::allocate(rank, dtype, static_cast<int>(values.size()) / columns, columns);
  std::vector<std::byte> bytes(matrix.buffer.size());
  for (std::ptrdiff_t row = 0; row < matrix.rows; ++row) {
    kernels::store_floats(dtype, bytes.data(), row * matrix.stride,
                          std::span(values).subspan(row * columns, columns));
  }
  rank.upload(matrix.buffer, bytes);
  return matrix;
}

std::vector<float> download_matrix(Rank& rank, const Matrix& matrix) {
  const auto bytes = download_all<std::byte>(rank, matrix.buffer);
  std::vector<float> values(static_cast<std::size_t>(matrix.rows) * matrix.columns);
  for (std::ptrdiff_t row = 0; row < matrix.rows; ++row) {
    kernels::load_floats(matrix.dtype, bytes.data(), row * matrix.stride,
                         std::span(values).subspan(row * matrix.columns, matrix.columns));
  }
  return values;
}

Matrix random_matrix(Rank& rank, DType dtype, int rows, int columns, float deviation, int seed) {
  Matrix matrix = Matrix::allocate(rank, dtype, rows, columns);
  const std::size_t bytes = matrix.buffer.size();
  const HostTensor values = random_tensor(dtype, bytes / size_of(dtype), 0, deviation, seed);
  rank.upload(matrix.buffer, {values.data.get(), bytes});
  return matrix;
}

std::vector<float> random_floats(int count, float mean, float deviation, int seed) {
  const HostTensor values = random_tensor(DType::F32, count, mean, deviation, seed);
  return kernels::load_floats(DType::F32, values.data.get(), 0, count);
}

void run_step(Rank& rank, const Step& step) {
  rank.prime(step);
  Recorder recorder(rank);
  step(recorder);
  rank.synchronize();
  rank.barrier();
}

}  // namespace draftgraph::test
