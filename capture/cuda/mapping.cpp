#include "cuda/mapping.hpp"

#include "cuda/calls.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::on_cuda {
namespace {

// The two interfaces number their errors alike.
template <typename Function, typename... Arguments>
cudaError_t call_driver(const char* name, Arguments... arguments) noexcept {
  auto* const function = driver_function<Function>(name);
  return function == nullptr ? cudaErrorNotSupported
                             : static_cast<cudaError_t>(function(arguments...));
}

CUdeviceptr place_of(void* address) { return reinterpret_cast<CUdeviceptr>(address); }

}  // namespace

void* reserve_addresses(int device, std::size_t bytes) {
  CUdeviceptr place = 0;
  checked(device, concat("reserving addresses for ", bytes, " bytes"), [&] {
    cudaSetDevice(device);  // the driver's calls do not make a context by themselves
    return call_driver<decltype(cuMemAddressReserve)>("cuMemAddressReserve", &place, bytes, 0, 0,
                                                      0);
  });
  return reinterpret_cast<void*>(place);  // NOLINT(performance-no-int-to-ptr)
}

void free_addresses(int device, void* address, std::size_t bytes) noexcept {
  unchecked(device, [&] {
    return call_driver<decltype(cuMemAddressFree)>("cuMemAddressFree", place_of(address), bytes);
  });
}

void map_memory(int device, void* address, std::size_t bytes) {
  checked(device, concat("allocating ", bytes, " bytes"), [&] {
    cudaSetDevice(device);
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    CUmemGenericAllocationHandle memory = 0;
    cudaError_t status =
        call_driver<decltype(cuMemCreate)>("cuMemCreate", &memory, bytes, &properties, 0);
    if (status != cudaSuccess) return status;
    status = call_driver<decltype(cuMemMap)>("cuMemMap", place_of(address), bytes, 0, memory, 0);
    // From here on it lives for as long as it is mapped.
    call_driver<decltype(cuMemRelease)>("cuMemRelease", memory);
    if (status != cudaSuccess) return status;
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    status = call_driver<decltype(cuMemSetAccess)>("cuMemSetAccess", place_of(address), bytes,
                                                   &access, 1);
    if (status != cudaSuccess) unmap_memory(device, address, bytes);
    return status;
  });
}

void unmap_memory(int device, void* address, std::size_t bytes) noexcept {
  unchecked(device, [&] {
    return call_driver<decltype(cuMemUnmap)>("cuMemUnmap", place_of(address), bytes);
  });
}

void register_memory(int device, void* address, std::size_t bytes) {
  checked(device, concat("registering ", bytes, " bytes"), [&] {
    int keeps_address = 0;
    cudaDeviceGetAttribute(&keeps_address, cudaDevAttrCanUseHostPointerForRegisteredMem, device);
    if (keeps_address == 0) return cudaErrorNotSupported;
    return cudaHostRegister(address, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
  });
}

void unregister_memory(int device, void* address) noexcept {
  unchecked(device, [&] { return cudaHostUnregister(address); });
}

}  // namespace draftgraph::on_cuda
