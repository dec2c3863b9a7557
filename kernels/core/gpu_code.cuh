// Turns a kernel and its arguments into a launch's GPU code.
#pragma once

#include <algorithm>
#include <array>
#include <tuple>

#include "core/primitives.cuh"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

struct Geometry {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  bool blocks_meet = false;  // they wait for each other, so all must be resident at once
  int cluster_blocks = 1;    // more only for sm_90
};

// The arguments come from make_arguments(is_sm90_code), as a tuple, only when a GPU launches the
// kernel. What counts is the code that runs, which may have been compiled for an older device.
// Failures surface as the runtime's last error, which the driver checks.
template <typename... Arguments, typename MakeArguments>
GpuCode deferred_kernel_code(const Rank& rank, void (*kernel)(Arguments...),
                             const Geometry& geometry, const MakeArguments& make_arguments) {
  // Ranks that share a card keep to their budgets instead, since they must run side by side.
  const bool cooperative = geometry.blocks_meet && !shares_device(rank);
  const int shared_limit = rank.device_info().shared_memory_per_block;
  const auto enqueue = [=](StreamView stream) {
    cudaFuncAttributes code{};
    if (cudaFuncGetAttributes(&code, kernel) != cudaSuccess) return;
    const bool is_sm90_code = code.ptxVersion >= 90;
    std::array<cudaLaunchAttribute, 3> attributes{};
    attributes[0].id = cudaLaunchAttributeCooperative;
    attributes[0].val.cooperative = cooperative ? 1 : 0;
    attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[1].val.programmaticStreamSerializationAllowed = 1;
    attributes[2].id = cudaLaunchAttributeClusterDimension;
    attributes[2].val.clusterDim = {static_cast<unsigned>(geometry.cluster_blocks), 1, 1};
    cudaLaunchConfig_t config{};
    config.gridDim = geometry.blocks;
    config.blockDim = dim3(geometry.threads);
    config.dynamicSmemBytes = geometry.shared_bytes;
    config.stream = static_cast<cudaStream_t>(stream.handle);
    config.attrs = attributes.data();
    config.numAttrs = geometry.cluster_blocks > 1 ? 3 : is_sm90_code ? 2 : 1;
    std::apply([&](const auto&... arguments) { cudaLaunchKernelEx(&config, kernel, arguments...); },
               make_arguments(is_sm90_code));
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

template <typename... Arguments>
GpuCode kernel_code(const Rank& rank, void (*kernel)(Arguments...), const Geometry& geometry,
                    const Arguments&... arguments) {
  return deferred_kernel_code(rank, kernel, geometry,
                              [=](bool /*is_sm90_code*/) { return std::tuple(arguments...); });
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
