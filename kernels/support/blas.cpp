#include "support/blas.hpp"

#include <cublasLt.h>

#include <array>
#include <map>

#include "draftgraph/error.hpp"

namespace draftgraph::kernels {
namespace {

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::OutOfMemory : ErrorCode::Device,
       "cuBLASLt failed: ", cublasLtGetStatusString(status));
}

// cuBLASLt is column-major, so it is asked for sums^T = weight x input^T.
struct Plan {
  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatrixLayoutOpaque_t weight{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t sums{};
  cublasLtMatmulAlgo_t algorithm{};
};

using Shape = std::array<int, 7>;

Shape shape_of(const Operands& operands, Strided<float> sums) {
  return {static_cast<int>(operands.dtype),
          operands.rows,
          operands.depth,
          operands.columns,
          operands.input.stride,
          operands.weight.stride,
          sums.stride};
}

}  // namespace

class Blas {
 public:
  explicit Blas(int sm_budget) : sm_budget_(sm_budget) {}
  ~Blas() {
    if (handle_ != nullptr) cublasLtDestroy(handle_);
  }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  // Only running a shape loads its kernel.
  void prime(StreamView stream, const Operands& operands, Strided<float> sums, void* scratch) {
    const Shape shape = shape_of(operands, sums);
    if (plans_.contains(shape)) return;
    if (handle_ == nullptr) check(cublasLtCreate(&handle_));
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
    const float one = 1;
    const float zero = 0;
    check(cublasLtMatmul(handle_, &plan.product, &one, operands.weight.data, &plan.weight,
                         operands.input.data, &plan.input, &zero, sums.data, &plan.sums, sums.data,
                         &plan.sums, &plan.algorithm, scratch, kBlasScratchBytes,
                         static_cast<cudaStream_t>(stream.handle)));
  }

 private:
  Plan make_plan(const Operands& operands, Strided<float> sums) const {
    Plan plan;
    const cudaDataType type = operands.dtype == DType::BF16 ? CUDA_R_16BF : CUDA_R_16F;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    check(cublasLtMatmulDescInit(&plan.product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    check(cublasLtMatmulDescSetAttribute(&plan.product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                         sizeof(transposed)));
    check(cublasLtMatmulDescSetAttribute(&plan.product, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET,
                                         &sm_budget_, sizeof(sm_budget_)));
    check(cublasLtMatrixLayoutInit(&plan.weight, type, operands.depth, operands.columns,
                                   operands.weight.stride));
    check(cublasLtMatrixLayoutInit(&plan.input, type, operands.depth, operands.rows,
                                   operands.input.stride));
    check(cublasLtMatrixLayoutInit(&plan.sums, CUDA_R_32F, operands.columns, operands.rows,
                                   sums.stride));

    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kBlasScratchBytes});
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(operand, std::uint32_t{16});
    }
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(handle_, &plan.product, &plan.weight, &plan.input,
                                         &plan.sums, &plan.sums, &preference, 1, &best, &found));
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
    plan.algorithm = best.algo;
    return plan;
  }

  std::int32_t sm_budget_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<Shape, Plan> plans_;
};

std::shared_ptr<Blas> make_blas(int sm_budget) { return std::make_shared<Blas>(sm_budget); }

GpuCode blas_product_on_gpu(const std::shared_ptr<Blas>& blas, const Operands& operands,
                            Strided<float> sums, void* scratch) {
  return {.enqueue = [=](StreamView stream) { blas->run(stream, operands, sums, scratch); },
          .prime = [=](StreamView stream) { blas->prime(stream, operands, sums, scratch); }};
}

}  // namespace draftgraph::kernels
