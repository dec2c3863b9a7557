#include "gemm/blas.hpp"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/blas_library.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

// cuBLASLt is column-major, so it is asked for sums^T = weight x input^T.
struct Plan {
  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatrixLayoutOpaque_t weight{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t sums{};
  cublasLtMatmulAlgo_t algorithm{};
};

// The input's stride is left out: a caller's input is not the one that its shape was primed with.
using Shape = std::array<int, 6>;

Shape shape_of(const Operands& operands, Strided<float> sums) {
  return {static_cast<int>(operands.dtype), operands.rows, operands.depth, operands.columns,
          operands.weight.stride,           sums.stride};
}

cudaDataType cuda_type_of(DType dtype) {
  if (dtype == DType::BF16) return CUDA_R_16BF;
  if (dtype == DType::F16) return CUDA_R_16F;
  refuse_dtype("a cuBLASLt product", dtype);
}

// cuBLASLt 13 overrates some tiles on sm_90: 256 x 64, and most of 384 weight rows or more. With
// fp32 sums they take up to 1.5 times as long as a later candidate. Timing the candidates would
// show that too, but could choose differently from run to run.
bool is_overrated_on_sm90([[maybe_unused]] const cublasLtMatmulAlgo_t& algorithm) {
#if CUBLAS_VER_MAJOR == 13
  std::uint32_t tile = 0;
  check(DRAFTGRAPH_BLAS(cublasLtMatmulAlgoConfigGetAttribute)(
      &algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile, sizeof(tile), nullptr));
  return tile == CUBLASLT_MATMUL_TILE_256x64 || tile == CUBLASLT_MATMUL_TILE_512x64 ||
         (tile >= CUBLASLT_MATMUL_TILE_384x64 && tile <= CUBLASLT_MATMUL_TILE_768x64) ||
         (tile >= CUBLASLT_MATMUL_TILE_384x8 && tile <= CUBLASLT_MATMUL_TILE_768x80);
#else
  return false;
#endif
}

}  // namespace

class Blas {
 public:
  explicit Blas(const Rank& rank)
      : sm_budget_(rank.sm_budget()), is_sm90_(rank.device_info().compute_capability == 90) {}

  // Only running a shape loads its kernel.
  void prime(StreamView stream, const Operands& operands, Strided<float> sums, void* scratch) {
    const Shape shape = shape_of(operands, sums);
    if (plans_.contains(shape)) return;
    if (!handle_) handle_ = make_blas_handle();
    plans_[shape] = make_plan(operands, sums);
    run(stream, operands, sums, scratch);
  }

  void run(StreamView stream, const Operands& operands, Strided<float> sums, void* scratch) {
    const auto found = plans_.find(shape_of(operands, sums));
    if (found == plans_.end()) {
      fail(ErrorCode::Misuse, "the ", operands.rows, " x ", operands.depth, " x ", operands.columns,
           " product was never primed [unprimed]");
    }
    Plan& plan = found->second;
    const std::int64_t input_stride = operands.input.stride;
    check(DRAFTGRAPH_BLAS(cublasLtMatrixLayoutSetAttribute)(&plan.input, CUBLASLT_MATRIX_LAYOUT_LD,
                                                            &input_stride, sizeof(input_stride)));
    const float one = 1;
    const float zero = 0;
    check(DRAFTGRAPH_BLAS(cublasLtMatmul)(
        handle_.get(), &plan.product, &one, operands.weight.data, &plan.weight, operands.input.data,
        &plan.input, &zero, sums.data, &plan.sums, sums.data, &plan.sums, &plan.algorithm, scratch,
        kBlasScratchBytes, static_cast<cudaStream_t>(stream.handle)));
  }

 private:
  Plan make_plan(const Operands& operands, Strided<float> sums) const {
    Plan plan;
    const cudaDataType type = cuda_type_of(operands.dtype);
    const cublasOperation_t transposed = CUBLAS_OP_T;
    plan.product = describe_product(CUBLAS_COMPUTE_32F, CUDA_R_32F);
    check(DRAFTGRAPH_BLAS(cublasLtMatmulDescSetAttribute)(
        &plan.product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof(transposed)));
    check(DRAFTGRAPH_BLAS(cublasLtMatmulDescSetAttribute)(
        &plan.product, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &sm_budget_, sizeof(sm_budget_)));
    plan.weight = describe_layout(type, operands.depth, operands.columns, operands.weight.stride);
    plan.input = describe_layout(type, operands.depth, operands.rows, operands.input.stride);
    plan.sums = describe_layout(CUDA_R_32F, operands.columns, operands.rows, sums.stride);

    cublasLtMatmulPreferenceOpaque_t preference = default_preference();
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(DRAFTGRAPH_BLAS(cublasLtMatmulPreferenceSetAttribute)(&preference, name, &value,
                                                                  sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kBlasScratchBytes});
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(operand, std::uint32_t{16});
    }
    std::array<cublasLtMatmulHeuristicResult_t, 4> candidates{};
    int found = 0;
    check(DRAFTGRAPH_BLAS(cublasLtMatmulAlgoGetHeuristic)(
        handle_.get(), &plan.product, &plan.weight, &plan.input, &plan.sums, &plan.sums,
        &preference, candidates.size(), candidates.data(), &found));
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
    plan.algorithm = choose(std::span(candidates).first(found));
    return plan;
  }

  // The candidates come fastest first, by cuBLASLt's estimate.
  cublasLtMatmulAlgo_t choose(std::span<const cublasLtMatmulHeuristicResult_t> candidates) const {
    const auto trusted = std::ranges::find_if(candidates, [&](const auto& candidate) {
      return !is_sm90_ || !is_overrated_on_sm90(candidate.algo);
    });
    return trusted == candidates.end() ? candidates.front().algo : trusted->algo;
  }

  std::int32_t sm_budget_;
  bool is_sm90_;
  std::shared_ptr<cublasLtContext> handle_;
  std::map<Shape, Plan> plans_;
};

std::shared_ptr<Blas> make_blas(const Rank& rank) { return std::make_shared<Blas>(rank); }

GpuCode blas_product_on_gpu(const std::shared_ptr<Blas>& blas, const Operands& operands,
                            Strided<float> sums, void* scratch) {
  return {.enqueue = [=](StreamView stream) { blas->run(stream, operands, sums, scratch); },
          .prime = [=](StreamView stream) { blas->prime(stream, operands, sums, scratch); }};
}

}  // namespace draftgraph::kernels
