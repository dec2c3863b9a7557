// Each method takes the leading left singular vectors U of some M, and gives U and U^T W. They come
// from the eigenvectors of M's smaller Gram matrix, which for a head is far cheaper than an SVD.
// That squares the condition number, and fp64 has the digits to spare.
#include "draftgraph/low_rank.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/arguments.hpp"
#include "common/limits.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "linalg/doubles.hpp"

namespace draftgraph {
namespace {

using kernels::Doubles;

constexpr int kMaxDecomposed = 1 << 15;  // rows of a symmetric matrix, which then takes 8 GiB

void check_arguments(const Rank& rank, const Matrix& weight, const LowRankOptions& options) {
  const auto floats = [&](const char* name, const Matrix& matrix, int rows, int columns) {
    Argument(rank, name, matrix)
        .of_type({DType::BF16, DType::F16, DType::F32})
        .of_shape(rows, columns);
  };
  floats("weight", weight, Argument::kAny, Argument::kAny);
  expect_within("the rank of the factors", options.rank, 1, kMaxVocabulary);
  expect_within("max_error", options.max_error, 0.0, 1.0);
  expect_within("weight's column count", weight.columns, 1, kMaxVocabulary);
  expect_within("weight's shorter side", std::min(weight.rows, weight.columns), 1, kMaxDecomposed);
  if (options.method != Compressor::ActivationSvd) {
    if (options.inputs.empty() && options.covariance.empty()) return;
    fail(ErrorCode::InvalidInput, "inputs and covariance are for activation-svd");
  }
  expect_within("weight's column count", weight.columns, 1, kMaxDecomposed);
  if (options.inputs.empty() == options.covariance.empty()) {
    fail(ErrorCode::InvalidInput, "activation-svd needs either inputs or covariance");
  }
  if (options.inputs.empty()) {
    floats("covariance", options.covariance, weight.columns, weight.columns);
  } else {
    floats("inputs", options.inputs, Argument::kAny, weight.columns);
  }
}

// S with S S^T = C. The floor keeps directions that the samples happened to miss.
Doubles root_of_covariance(Rank& rank, const LowRankOptions& options) {
  constexpr double kFloor = 1e-4;  // of the mean eigenvalue
  Doubles vectors =
      kernels::widen(rank, options.inputs.empty() ? options.covariance : options.inputs);
  if (!options.inputs.empty()) vectors = kernels::multiply(rank, vectors.transposed(), vectors);
  std::vector<double> values = kernels::decompose(rank, vectors);
  const double mean =
      std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  for (double& value : values) value = mean > 0 ? std::sqrt(std::max(value / mean, kFloor)) : 1;
  kernels::scale_rows(rank, vectors, values);
  return vectors.transposed();
}

struct Leading {
  Doubles vectors;  // as rows, the weakest first
  double error = 0;
};

Leading leading_vectors(Rank& rank, const Doubles& matrix, int count) {
  const bool is_tall = matrix.rows > matrix.columns;
  const Doubles wide = is_tall ? matrix.transposed() : matrix;
  const Doubles gram = kernels::multiply(rank, wide, wide.transposed());
  std::vector<double> squares = kernels::decompose(rank, gram);
  for (double& square : squares) square = std::max(square, 0.0);
  const double total = std::reduce(squares.begin(), squares.end());
  const double dropped = std::reduce(squares.begin(), squares.end() - count);
  Leading leading{gram.last_rows(count), total > 0 ? std::sqrt(dropped / total) : 0};
  if (!is_tall) return leading;

  // Those are the right singular vectors, and u = M v / s. Where s is only noise, u is left zero.
  constexpr double kNoise = 1e-12;
  std::vector<double> inverses(squares.end() - count, squares.end());
  for (double& value : inverses) value = value > kNoise * squares.back() ? 1 / std::sqrt(value) : 0;
  kernels::scale_rows(rank, leading.vectors, inverses);
  leading.vectors = kernels::multiply(rank, leading.vectors, wide);
  return leading;
}

}  // namespace

Factors factorise(Rank& rank, const Matrix& weight, const LowRankOptions& options) {
  refuse_during_capture("factoring a matrix");
  check_arguments(rank, weight, options);
  int count = std::min({options.rank, weight.rows, weight.columns});
  const bool may_stay_dense = options.method == Compressor::SvdLinear;
  if (may_stay_dense) {
    const std::int64_t largest_that_saves = (std::int64_t{weight.rows} * weight.columns - 1) /
                                            (std::int64_t{weight.rows} + weight.columns);
    count = static_cast<int>(std::min<std::int64_t>(count, largest_that_saves));
    if (count == 0) return {.error = 1};
  }
  const Doubles whole = kernels::widen(rank, weight);
  const Leading leading =
      leading_vectors(rank,
                      options.method == Compressor::ActivationSvd
                          ? kernels::multiply(rank, whole, root_of_covariance(rank, options))
                          : whole,
                      count);
  if (may_stay_dense && leading.error > options.max_error) return {.error = leading.error};
  const Matrix right =
      kernels::narrow(rank, kernels::multiply(rank, leading.vectors, whole), weight.dtype);
  if (!kernels::is_finite(rank, kernels::widen(rank, right))) {
    fail(ErrorCode::InvalidInput, "the weight's right factor is too large for ",
         name_of(weight.dtype));
  }
  return {kernels::narrow(rank, leading.vectors.transposed(), weight.dtype), right, leading.error};
}

}  // namespace draftgraph
