#include <cudaTypedefs.h>

#include <array>

#include "core/tma.cuh"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

// Found at run time, so that the library loads on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  if (function == nullptr) fail(ErrorCode::Device, "the driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

}  // namespace

TensorMap map_tensor(const Tensor& tensor, bool has_copy_engine) {
  TensorMap map{};
  if (!has_copy_engine) {
    map.for_lanes = tensor;
    return map;
  }
  static const auto kEncode = find_encoder();
  const auto wide = [](int count) { return static_cast<cuuint64_t>(count); };
  const std::array sizes{wide(tensor.width), wide(tensor.heads), wide(tensor.rows)};
  const std::array strides{2 * wide(tensor.heads == 1 ? tensor.row_stride : tensor.width),
                           2 * wide(tensor.row_stride)};
  const std::array<cuuint32_t, 3> box{kBoxWidth, 1, static_cast<cuuint32_t>(tensor.box_rows)};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  // Promoting to 256 bytes makes loads no faster, and prefetches much slower.
  const CUresult status =
      kEncode(&map.for_copy_engine, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
              const_cast<void*>(tensor.data), sizes.data(), strides.data(), box.data(),
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(ErrorCode::Device, "mapping a ", tensor.rows, " x ", tensor.heads, " x ", tensor.width,
         " tensor for the copy engine failed with driver error ", static_cast<int>(status));
  }
  return map;
}

}  // namespace draftgraph::kernels
