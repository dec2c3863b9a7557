// A type that some code does not know is an error there, and is never taken for another.
#include "core/batch_columns.hpp"
#include "core/elements.hpp"
#include "draftgraph/testing.hpp"
#include "gemm/blas.hpp"
#include "model/checkpoint/safetensors.hpp"

namespace draftgraph::test {
namespace {

constexpr auto kUnknown = static_cast<DType>(9);

auto is_refused() { return fails_with(ErrorCode::InvalidInput, " of "); }

TEST(UnknownType, HasNoSizeAndNoValues) {
  float value = 0;
  EXPECT_THAT([] { return size_of(kUnknown); }, is_refused());
  EXPECT_THAT([&] { kernels::load_floats(kUnknown, &value, 0, 1); }, is_refused());
  EXPECT_THAT([&] { kernels::store_floats(kUnknown, &value, 0, {&value, 1}); }, is_refused());
  EXPECT_THAT([] { StoredTensor::of({kUnknown}, {1}); }, is_refused());
}

using WrongType = BackendTest;
DRAFTGRAPH_TEST_ON(WrongType, Backend::CpuModel, Backend::OneGpu);

TEST_P(WrongType, NeverReachesAKernel) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  Launch launch{.name = "op"};
  Matrix matrix = Matrix::allocate(rank, DType::F32, 8, 8);
  EXPECT_THAT([&] { kernels::Integers::declare(launch, matrix); }, is_refused());
  for (const DType dtype : {DType::I32, kUnknown}) {
    matrix.dtype = dtype;
    EXPECT_THAT([&] { kernels::Elements::declare(launch, matrix, AccessMode::Read); },
                is_refused());
    if constexpr (kernels::kHasCuda) {
      if (!on_gpu()) continue;
      const GpuCode product =
          kernels::blas_product_on_gpu(kernels::make_blas(rank), {.dtype = dtype}, {}, nullptr);
      EXPECT_THAT([&] { product.prime(rank.stream()); }, is_refused());
    }
  }
}

}  // namespace
}  // namespace draftgraph::test
