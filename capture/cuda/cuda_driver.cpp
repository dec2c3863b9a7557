#include "draftgraph/cuda_driver.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "draftgraph/error.hpp"
#include "draftgraph/launch.hpp"

namespace draftgraph {
namespace {

void check(cudaError_t status, std::string_view what, int device) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed for it
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::OutOfMemory : ErrorCode::Device, what,
       " failed on device ", device, ": ", cudaGetErrorString(status));
}

// Makes a device current for one call, and puts the host program's own choice back.
class OnDevice {
 public:
  explicit OnDevice(int device) noexcept : device_(device) {
    cudaGetDevice(&previous_);
    if (previous_ != device_) status_ = cudaSetDevice(device_);
  }
  ~OnDevice() {
    if (previous_ != device_) cudaSetDevice(previous_);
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

// CUDA has no query for this, only the setting.
int work_queues() {
  const char* setting = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  const long wanted = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return wanted > 0 ? static_cast<int>(std::min(wanted, 32L)) : 8;
}

cudaStream_t native(StreamView stream) { return static_cast<cudaStream_t>(stream.handle); }
cudaEvent_t native(EventView event) { return static_cast<cudaEvent_t>(event.handle); }
cudaGraphExec_t native(GraphView graph) { return static_cast<cudaGraphExec_t>(graph.handle); }

class CudaDriver final : public Driver {
 public:
  int device_count() override { return cuda_device_count(); }

  DeviceInfo device_info(int device) override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "reading properties", device);
    return {.name = properties.name,
            .integrated = properties.integrated != 0,
            .compute_capability = properties.major * 10 + properties.minor,
            .sm_count = properties.multiProcessorCount,
            .shared_memory_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
            .work_queues = work_queues()};
  }

  std::shared_ptr<Turns> take_turns(int /*threads*/) override { return nullptr; }

  void* allocate(int device, MemoryKind kind, std::size_t bytes) override {
    void* address = nullptr;
    checked(device, concat("allocating ", bytes, " bytes"), [&] {
      return kind == MemoryKind::Device
                 ? cudaMalloc(&address, bytes)
                 : cudaHostAlloc(&address, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    });
    return address;
  }

  void free(int device, MemoryKind kind, void* address) noexcept override {
    unchecked(device, [&] {
      return kind == MemoryKind::Device ? cudaFree(address) : cudaFreeHost(address);
    });
  }

  void copy(StreamView stream, void* to, const void* from, std::size_t bytes) override {
    checked(stream.device, "a copy",
            [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)); });
  }

  void zero(StreamView stream, void* address, std::size_t bytes) override {
    checked(stream.device, "zeroing",
            [&] { return cudaMemsetAsync(address, 0, bytes, native(stream)); });
  }

  void map_peer(int device, int peer) override {
    checked(device, concat("mapping the memory of device ", peer), [&] {
      const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
      if (status != cudaErrorPeerAccessAlreadyEnabled) return status;
      cudaGetLastError();
      return cudaSuccess;
    });
  }

  std::size_t available_memory(int device) override {
    std::size_t available = 0;
    std::size_t total = 0;
    checked(device, "querying free memory", [&] { return cudaMemGetInfo(&available, &total); });
    return available;
  }

  StreamView create_stream(int device) override {
    cudaStream_t stream = nullptr;
    checked(device, "creating a stream",
            [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
    return {device, stream};
  }

  void destroy_stream(StreamView stream) noexcept override {
    unchecked(stream.device, [&] { return cudaStreamDestroy(native(stream)); });
  }

  void synchronize(StreamView stream) override {
    checked(stream.device, "queued work", [&] { return cudaStreamSynchronize(native(stream)); });
  }

  EventView create_event(int device) override {
    cudaEvent_t event = nullptr;
    checked(device, "creating an event", [&] { return cudaEventCreate(&event); });
    return {device, event};
  }

  void destroy_event(EventView event) noexcept override {
    unchecked(event.device, [&] { return cudaEventDestroy(native(event)); });
  }

  void record_event(StreamView stream, EventView event) override {
    checked(stream.device, "recording an event",
            [&] { return cudaEventRecord(native(event), native(stream)); });
  }

  void wait_event(StreamView stream, EventView event) override {
    checked(stream.device, "waiting for an event",
            [&] { return cudaStreamWaitEvent(native(stream), native(event)); });
  }

  void synchronize_event(EventView event) override {
    checked(event.device, "queued work", [&] { return cudaEventSynchronize(native(event)); });
  }

  double elapsed_ms(EventView start, EventView end) override {
    float elapsed = 0;
    checked(start.device, "timing events",
            [&] { return cudaEventElapsedTime(&elapsed, native(start), native(end)); });
    return elapsed;
  }

  void prime(StreamView stream, const Launch& launch) override {
    if (launch.gpu.prime) call(launch.gpu.prime, stream, launch.name);
  }

  void launch(StreamView stream, const Launch& launch) override {
    if (!launch.gpu.enqueue) fail(ErrorCode::Misuse, "'", launch.name, "' has no GPU code");
    call(launch.gpu.enqueue, stream, launch.name);
  }

  void begin_capture(StreamView stream, const CaptureContext& /*intent*/) override {
    checked(stream.device, "beginning a capture", [&] {
      return cudaStreamBeginCapture(native(stream), cudaStreamCaptureModeThreadLocal);
    });
  }

  GraphView end_capture(StreamView stream) override {
    cudaGraph_t graph = nullptr;
    checked(stream.device, "ending a capture",
            [&] { return cudaStreamEndCapture(native(stream), &graph); });
    cudaGraphExec_t instance = nullptr;
    checked(stream.device, "instantiating a graph", [&] {
      const RelaxedCaptureMode relaxed;
      cudaError_t status = cudaGraphInstantiate(&instance, graph, 0);
      cudaGraphDestroy(graph);
      if (status != cudaSuccess) return status;
      // Left to the first replay, the upload would happen while peers wait on the device.
      status = cudaGraphUpload(instance, native(stream));
      if (status != cudaSuccess) cudaGraphExecDestroy(instance);
      return status;
    });
    return {stream.device, instance};
  }

  void discard_capture(StreamView stream) noexcept override {
    unchecked(stream.device, [&] {
      cudaGraph_t graph = nullptr;
      const cudaError_t status = cudaStreamEndCapture(native(stream), &graph);
      return graph != nullptr ? cudaGraphDestroy(graph) : status;
    });
  }

  bool is_capturing(StreamView stream) override {
    cudaStreamCaptureStatus status{};
    checked(stream.device, "querying a capture",
            [&] { return cudaStreamIsCapturing(native(stream), &status); });
    return status != cudaStreamCaptureStatusNone;
  }

  void launch_graph(StreamView stream, GraphView graph) override {
    checked(stream.device, "launching a graph",
            [&] { return cudaGraphLaunch(native(graph), native(stream)); });
  }

  void destroy_graph(GraphView graph) noexcept override {
    unchecked(graph.device, [&] { return cudaGraphExecDestroy(native(graph)); });
  }

 private:
  // GPU code reports through the runtime's last error, as a <<<>>> launch does.
  static void call(const std::function<void(StreamView)>& code, StreamView stream,
                   std::string_view name) {
    checked(stream.device, name, [&] {
      code(stream);
      return cudaGetLastError();
    });
  }
};

}  // namespace

int cuda_device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

std::shared_ptr<Driver> make_cuda_driver() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) {
    cudaGetLastError();
    fail(ErrorCode::Device, "no GPU can be used: ",
         status == cudaErrorInsufficientDriver
             ? "the NVIDIA driver is missing, or too old for this build's CUDA"
             : cudaGetErrorString(status));
  }
  return std::make_shared<CudaDriver>();
}

}  // namespace draftgraph
