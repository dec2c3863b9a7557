// Turns a kernel and its arguments into a launch's GPU code.
#pragma once

#include <algorithm>
#include <array>

#include "device/primitives.cuh"
#include "draftgraph/error.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

struct Geometry {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

// The device must run code that was compiled with the wait in it, not older code that lacks it.
inline bool has_dependent_launch(const DeviceInfo& device) {
#ifdef __CUDA_ARCH_LIST__
  constexpr std::array kBuiltFor{__CUDA_ARCH_LIST__};
#else
  constexpr std::array kBuiltFor{0};
#endif
  return std::ranges::any_of(
      kBuiltFor, [&](int arch) { return arch >= 900 && arch <= device.compute_capability * 10; });
}

// Failures surface as the runtime's last error, which the driver checks.
template <typename... Arguments>
GpuCode kernel_code(const Rank& rank, void (*kernel)(Arguments...), const Geometry& geometry,
                    const Arguments&... arguments) {
  const bool dependent = has_dependent_launch(rank.device_info());
  const int shared_limit = rank.device_info().shared_memory_per_block;
  const auto enqueue = [=](StreamView stream) {
    cudaLaunchAttribute early_start{};
    early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early_start.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = geometry.blocks;
    config.blockDim = dim3(geometry.threads);
    config.dynamicSmemBytes = geometry.shared_bytes;
    config.stream = static_cast<cudaStream_t>(stream.handle);
    config.attrs = &early_start;
    config.numAttrs = dependent ? 1 : 0;
    cudaLaunchKernelEx(&config, kernel, arguments...);
  };
  const auto prime = [=](StreamView /*stream*/) {
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess) return;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         shared_limit - static_cast<int>(attributes.sharedSizeBytes));
    // One split of shared memory and L1 for all kernels, so that consecutive ones share an SM.
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                         cudaSharedmemCarveoutMaxShared);
  };
  return {enqueue, prime};
}

// A launch may be bound for the CPU model, so one that no kernel can run fails only on a GPU.
inline GpuCode refused_on_gpu(const std::string& reason) {
  const auto refuse = [reason](StreamView /*stream*/) { fail(ErrorCode::InvalidInput, reason); };
  return {refuse, refuse};
}

// Calls make(T{}) for the element type that `dtype` names.
template <typename Make>
GpuCode for_element(DType dtype, const Make& make) {
  if (dtype == DType::BF16) return make(__nv_bfloat16{});
  if (dtype == DType::F16) return make(__half{});
  return refused_on_gpu(concat("the GPU kernels take bf16 or fp16, not ", name_of(dtype)));
}

}  // namespace draftgraph::kernels
