#include "cuda/ipc.hpp"

#include <cstring>

#include "cuda/calls.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::on_cuda {
namespace {

// CUDA's handle stands for a whole allocation.
struct Exported {
  cudaIpcMemHandle_t allocation;
  std::size_t offset;
};

std::size_t offset_in_allocation(int device, const void* address) {
  auto* const get_range = driver_function<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange");
  const auto place = reinterpret_cast<CUdeviceptr>(address);
  CUdeviceptr base = 0;
  if (get_range == nullptr || get_range(&base, nullptr, place) != CUDA_SUCCESS) {
    fail(ErrorCode::Device, address, " is not in an allocation on device ", device);
  }
  return place - base;
}

}  // namespace

std::string export_by_ipc(int device, const void* address) {
  Exported exported{};
  checked(device, "exporting memory by IPC (which takes only memory from cudaMalloc)", [&] {
    exported.offset = offset_in_allocation(device, address);
    auto* base = const_cast<char*>(static_cast<const char*>(address)) - exported.offset;
    return cudaIpcGetMemHandle(&exported.allocation, base);
  });
  return {reinterpret_cast<const char*>(&exported), sizeof(exported)};
}

std::shared_ptr<void> import_by_ipc(int device, const std::string& handle) {
  Exported exported{};
  if (handle.size() != sizeof(exported)) fail(ErrorCode::Device, "that is no CUDA IPC handle");
  std::memcpy(&exported, handle.data(), sizeof(exported));
  void* base = nullptr;
  checked(device, "opening a peer's memory by IPC", [&] {
    return cudaIpcOpenMemHandle(&base, exported.allocation, cudaIpcMemLazyEnablePeerAccess);
  });
  return {static_cast<char*>(base) + exported.offset,
          [=](void*) { unchecked(device, [&] { return cudaIpcCloseMemHandle(base); }); }};
}

}  // namespace draftgraph::on_cuda
