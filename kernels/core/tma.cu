#include <cudaTypedefs.h>

#include <array>
#include <vector>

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

TensorMap map_tensor(const TensorView& tensor, bool has_tma) {
  TensorMap map{};
  if (!has_tma || tensor.data == nullptr) {
    map.for_lanes = tensor;
    return map;
  }
  static const auto kEncode = find_encoder();
  const auto wide = [](std::int64_t count) { return static_cast<cuuint64_t>(count); };
  const auto box_rows = static_cast<cuuint32_t>(tensor.box_rows);
  // From the innermost axis out. Strides are in bytes, and leave out that axis.
  std::vector sizes{wide(tensor.width), wide(tensor.rows)};
  std::vector strides{2 * wide(tensor.row_stride)};
  std::vector<cuuint32_t> box{kBoxWidth, box_rows};
  if (tensor.pages > 0) {
    sizes = {kBoxWidth, wide(tensor.rows), 2, wide(tensor.width / kBoxWidth), wide(tensor.pages)};
    strides = {2 * wide(tensor.row_stride), 2 * wide(tensor.keys_to_values), kBoxRowBytes,
               2 * wide(tensor.page_stride)};
    box = {kBoxWidth, box_rows, 2, static_cast<cuuint32_t>(tensor.box_columns / kBoxWidth), 1};
  }
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  // Promoting to 256 bytes makes loads no faster, and prefetches much slower.
  const CUresult status =
      kEncode(&map.for_tma, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
              const_cast<void*>(tensor.data), sizes.data(), strides.data(), box.data(),
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(ErrorCode::Device, "mapping a tensor of ", tensor.rows, " x ", tensor.width,
         " values for TMA failed with driver error ", static_cast<int>(status));
  }
  return map;
}

}  // namespace draftgraph::kernels
