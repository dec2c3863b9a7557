// Makes CUDA calls on a given device, and turns their failures into errors.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

#include "draftgraph/driver.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::on_cuda {

inline void check(cudaError_t status, std::string_view what, int device) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed for it
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::OutOfMemory : ErrorCode::Device, what,
       " failed on device ", device, ": ", cudaGetErrorString(status));
}

// A function of the driver's, found through the runtime so that the library need not link it.
template <typename Function>
Function* driver_function(const char* name) noexcept {
  void* entry = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault) != cudaSuccess) {
    cudaGetLastError();
  }
  return reinterpret_cast<Function*>(entry);
}

// Whether this process has a context there. Making a device current creates one.
inline bool is_in_use(int device) noexcept {
  static auto* const get_state =  // NOLINT(readability-identifier-naming)
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int active = 1;
  if (get_state != nullptr) get_state(device, &flags, &active);
  return active != 0;
}

// Makes a device current for one call, and puts the host program's own choice back. A new thread is
// on device 0 without having chosen it, and a rank's process must not take memory there.
class OnDevice {
 public:
  explicit OnDevice(int device) noexcept : device_(device) {
    cudaGetDevice(&previous_);
    if (previous_ != device_) status_ = cudaSetDevice(device_);
  }
  ~OnDevice() {
    if (previous_ != device_ && is_in_use(previous_)) cudaSetDevice(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  cudaError_t status() const noexcept { return status_; }

 private:
  int device_;
  int previous_ = 0;
  cudaError_t status_ = cudaSuccess;
};

// Lets this thread instantiate one rank's graph while its capture of another rank is still open.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() noexcept { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCaptureMode() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <typename Call>
void checked(int device, std::string_view what, const Call& call) {
  const OnDevice on(device);
  check(on.status(), what, device);
  check(call(), what, device);
}

// For releases, which have nobody to report to.
template <typename Call>
void unchecked(int device, const Call& call) noexcept {
  const OnDevice on(device);
  if (call() != cudaSuccess) cudaGetLastError();
}

inline cudaStream_t native(StreamView stream) { return static_cast<cudaStream_t>(stream.handle); }
inline cudaEvent_t native(EventView event) { return static_cast<cudaEvent_t>(event.handle); }
inline cudaGraphExec_t native(GraphView graph) {
  return static_cast<cudaGraphExec_t>(graph.handle);
}

}  // namespace draftgraph::on_cuda
