#include "draftgraph/low_rank.hpp"

#include <cmath>
#include <numbers>

#include "draftgraph/testing.hpp"
#include "support/matrices.hpp"

namespace draftgraph::test {
namespace {

// Entry i of the k-th of some orthonormal vectors of this size.
double cosine_basis(int k, int i, int size) {
  return std::sqrt(2.0 / size) * std::cos(std::numbers::pi * (i + 0.5) * (k + 1) / size);
}

class LowRank : public BackendTest {
 protected:
  Rank& rank() {
    if (!group_) group_ = make_group(1);
    return *group_->rank(0);
  }

  Matrix with_singular_values(int rows, int columns, const std::vector<double>& values) {
    std::vector<float> entries;
    for (int i = 0; i < rows * columns; ++i) {
      double sum = 0;
      for (int k = 0; k < std::ssize(values); ++k) {
        sum +=
            values[k] * cosine_basis(k, i / columns, rows) * cosine_basis(k, i % columns, columns);
      }
      entries.push_back(static_cast<float>(sum));
    }
    return upload_matrix(rank(), DType::F32, columns, entries);
  }

  // Of W - A B, with each column weighted.
  double squared_error(const Matrix& weight, const Factors& factors,
                       const std::vector<double>& scales = {}) {
    const auto dense = download_matrix(rank(), weight);
    const auto left = download_matrix(rank(), factors.left);
    const auto right = download_matrix(rank(), factors.right);
    double total = 0;
    for (int i = 0; i < weight.rows * weight.columns; ++i) {
      const int column = i % weight.columns;
      double rest = dense[i];
      for (int k = 0; k < factors.right.rows; ++k) {
        rest -= double{left[i / weight.columns * factors.right.rows + k]} *
                right[k * weight.columns + column];
      }
      total += std::pow(rest * (scales.empty() ? 1 : scales[column]), 2);
    }
    return total;
  }

 private:
  std::shared_ptr<RankGroup> group_;
};
DRAFTGRAPH_TEST_EVERYWHERE(LowRank);

TEST_P(LowRank, SquaredErrorIsThatOfTheDroppedSingularValues) {
  for (const auto& [rows, columns] : {std::pair(37, 11), {11, 37}, {20, 20}}) {
    const Matrix weight = with_singular_values(rows, columns, {9, 5, 3, 2, 1});
    const Factors factors = factorise(rank(), weight, {.rank = 3});
    EXPECT_NEAR(squared_error(weight, factors), 4 + 1, 1e-4);
    EXPECT_NEAR(factors.error, std::sqrt(5.0 / 120), 1e-6);
    // More than the matrix has.
    const Factors all = factorise(rank(), weight, {.rank = 100});
    EXPECT_EQ(all.right.rows, std::min(rows, columns));
    EXPECT_LT(squared_error(weight, all), 1e-8);
  }
}

TEST_P(LowRank, SvdLinearOnlyEverSavesSpace) {
  const Matrix weight = with_singular_values(12, 12, {8, 7, 6, 5, 4, 3, 2});
  EXPECT_EQ(factorise(rank(), weight, {Compressor::SvdLinear, 9}).right.rows, 5);
  const Factors refused = factorise(rank(), weight, {Compressor::SvdLinear, 9, 0.1});
  EXPECT_TRUE(refused.left.empty() && refused.right.empty());
  EXPECT_NEAR(refused.error, std::sqrt(13.0 / 203), 1e-6);
  EXPECT_TRUE(factorise(rank(), weight.slice_rows(0, 1), {Compressor::SvdLinear, 9}).left.empty());
}

TEST_P(LowRank, ActivationSvdKeepsWhatLargeInputsReach) {
  constexpr int kColumns = 16;
  // Their squares are far past fp16's range. The last input is never seen at all.
  std::vector<double> scales(kColumns, 500);
  scales[3] = scales[8] = 60'000;
  std::vector<float> samples(std::size_t{kColumns - 1} * kColumns);
  for (int i = 0; i + 1 < kColumns; ++i) samples[i * kColumns + i] = static_cast<float>(scales[i]);
  const Matrix inputs = upload_matrix(rank(), DType::F16, kColumns, samples);
  for (const int rows : {9, 40}) {
    const Matrix weight = random_matrix(rank(), DType::F16, rows, kColumns, 1, rows);
    const Factors aware = factorise(
        rank(), weight, {.method = Compressor::ActivationSvd, .rank = 2, .inputs = inputs});
    EXPECT_LT(aware.error, 0.05);
    EXPECT_LT(100 * squared_error(weight, aware, scales),
              squared_error(weight, factorise(rank(), weight, {.rank = 2}), scales));
  }
}

TEST_P(LowRank, ZerosGiveZerosAndBadInputIsRefused) {
  const Matrix zeros = Matrix::allocate(rank(), DType::BF16, 9, 4);
  const Matrix covariance = Matrix::allocate(rank(), DType::F32, 4, 4);
  EXPECT_EQ(
      squared_error(
          zeros,
          factorise(rank(), zeros,
                    {.method = Compressor::ActivationSvd, .rank = 2, .covariance = covariance})),
      0);
  const Matrix damaged = upload_matrix(rank(), DType::F32, 2, {1, NAN, 3, 4});
  EXPECT_THAT([&] { factorise(rank(), damaged, {.rank = 1}); },
              fails_with(ErrorCode::InvalidInput, "NaN"));
  EXPECT_THAT([&] { factorise(rank(), zeros, {}); },
              fails_with(ErrorCode::InvalidInput, "rank of the factors"));
  const Matrix huge = upload_matrix(rank(), DType::F16, 1, std::vector<float>(4, 60'000));
  EXPECT_THAT([&] { factorise(rank(), huge, {.rank = 1}); },
              fails_with(ErrorCode::InvalidInput, "too large for fp16"));
  const LowRankOptions uncalibrated{Compressor::ActivationSvd, 2};
  EXPECT_THAT([&] { factorise(rank(), zeros, uncalibrated); },
              fails_with(ErrorCode::InvalidInput, "inputs or covariance"));
}

}  // namespace
}  // namespace draftgraph::test
