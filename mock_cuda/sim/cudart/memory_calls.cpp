// Allocating, freeing and asking about memory, and copies between named devices.
#include "sim/cudart/module.hpp"
#include "sim/cudart/work.hpp"

using namespace draftgraph;
using namespace draftgraph::sim;
using mock::AllocationKind;

namespace {

cudaError_t allocate(const char* name, void** address, size_t bytes, AllocationKind kind) {
  return cuda_call(name, [&](Call& call) {
    out(address) = nullptr;
    *address = model().allocator.allocate(call, kind, call.thread().device, bytes);
  });
}

cudaMemoryType type_of(const mock::Allocation& allocation) {
  if (allocation.kind == AllocationKind::Foreign || !allocation.held)
    return cudaMemoryTypeUnregistered;
  if (allocation.kind == AllocationKind::Managed) return cudaMemoryTypeManaged;
  return allocation.is_on_host() ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
}

void copy_between(Call& call, const mock::Copy& copy, int to_device, int from_device,
                  Handle stream) {
  model().check_device(to_device);
  model().check_device(from_device);
  model().captures.check_not_captured(call, *model().streams.use(call, stream));
  model().transfers.copy(call, stream, checked_copy(copy, cudaMemcpyDeviceToDevice));
}

}  // namespace

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return allocate(__func__, address, bytes, AllocationKind::Device);
}

cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, address, bytes, AllocationKind::Managed);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return allocate(__func__, address, bytes, AllocationKind::Pinned);
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, address, bytes, AllocationKind::Pinned);
}

cudaError_t cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
  constexpr size_t kAlignment = 512;
  const size_t padded = (width + kAlignment - 1) / kAlignment * kAlignment;
  size_t bytes = 0;
  if (padded < width || __builtin_mul_overflow(padded, height, &bytes)) bytes = SIZE_MAX;
  if (pitch != nullptr) *pitch = padded;
  return allocate(__func__, pitch != nullptr ? address : nullptr, bytes, AllocationKind::Device);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* memory, cudaExtent extent) {
  if (memory == nullptr) return allocate(__func__, nullptr, 0, AllocationKind::Device);
  *memory = {.xsize = extent.width, .ysize = extent.height};
  return cudaMallocPitch(&memory->ptr, &memory->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaFree(void* address) {
  return cuda_call(__func__, [&](Call& call) { model().allocator.free(call, address, false); });
}

cudaError_t cudaFreeHost(void* address) {
  return cuda_call(__func__, [&](Call& call) { model().allocator.free(call, address, true); });
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  return cuda_call(__func__, [&](Call& call) {
    model().allocator.register_host(call, call.thread().device, address, bytes);
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return cuda_call(__func__, [&](Call& call) { model().allocator.unregister_host(call, address); });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  return cuda_call(__func__, [&](Call&) {
    require(flags == 0 && type_of(*model().memory.find(on_host)) == cudaMemoryTypeHost);
    out(on_device) = on_host;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return cuda_call(__func__, [&](Call&) {
    const mock::Allocation& allocation = *model().memory.find(pointer);
    const cudaMemoryType type = type_of(allocation);
    const bool known = type != cudaMemoryTypeUnregistered;
    void* address = const_cast<void*>(pointer);
    out(attributes) = {type, known ? allocation.device : cudaInvalidDeviceId,
                       known ? address : nullptr, type == cudaMemoryTypeDevice ? nullptr : address};
  });
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return cuda_call(__func__, [&](Call& call) {
    if (available != nullptr) *available = model().memory.available(call.thread().device);
    if (total != nullptr) *total = model().memory.capacity();
  });
}

cudaError_t cudaMemAdvise(const void* address, size_t /*bytes*/, cudaMemoryAdvise /*advice*/,
                          cudaMemLocation /*location*/) {
  return cuda_call(__func__, [&](Call& call) {
    model().captures.check_unsafe_call(call);
    require(type_of(*model().memory.find(address)) == cudaMemoryTypeManaged);
  });
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return cuda_call(__func__,
                   [&](Call& call) { out(address) = find_variable(call, symbol).address; });
}

cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) {
  return cuda_call(__func__, [&](Call& call) { out(size) = find_variable(call, symbol).size; });
}

cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t bytes) {
  return cuda_call(__func__, [&](Call& call) {
    copy_between(call, {{to}, {from}, {bytes}}, to_device, from_device, nullptr);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  return cuda_call(__func__, [&](Call& call) {
    copy_between(call, {{to}, {from}, {bytes}}, to_device, from_device, stream);
  });
}
