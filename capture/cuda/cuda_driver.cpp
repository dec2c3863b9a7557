#include "draftgraph/cuda_driver.hpp"

#include <algorithm>
#include <cstdlib>
#include <iomanip>

#include "collectives/collectives.hpp"
#include "cuda/calls.hpp"
#include "cuda/ipc.hpp"
#include "cuda/mapping.hpp"
#include "cuda/nccl_collectives.hpp"
#include "cuda/pending_work.hpp"
#include "draftgraph/internal/fail.hpp"
#include "environment.hpp"

namespace draftgraph {
namespace {

using namespace on_cuda;

// CUDA has no query for this, only the setting.
int work_queues() {
  const long wanted = std::strtol(setting("CUDA_DEVICE_MAX_CONNECTIONS").c_str(), nullptr, 10);
  return wanted > 0 ? static_cast<int>(std::min(wanted, 32L)) : 8;
}

std::string uuid_text(const cudaUUID_t& uuid) {
  std::ostringstream text;
  text << "GPU" << std::hex << std::setfill('0');
  for (int i = 0; i < 16; ++i) {
    text << (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "") << std::setw(2)
         << static_cast<int>(static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text.str();
}

struct CaptureInfo {
  CaptureState state;
  cudaGraph_t graph = nullptr;
};

CaptureInfo capture_info(StreamView stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* newest = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  const auto query = cudaStreamGetCaptureInfo;
#else
  const auto query = cudaStreamGetCaptureInfo_v3;
#endif
  checked(stream.device, "querying a capture",
          [&] { return query(native(stream), &status, &id, &graph, &newest, &edges, &count); });
  if (status == cudaStreamCaptureStatusNone) return {};
  if (status == cudaStreamCaptureStatusInvalidated) return {{.id = id + 1, .invalidated = true}};
  return {{id + 1, count == 0 ? 0 : reinterpret_cast<std::uintptr_t>(newest[count - 1])}, graph};
}

class CudaDriver final : public Driver {
 public:
  int device_count() override { return cuda_device_count(); }

  DeviceInfo device_info(int device) override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "reading properties", device);
    return {.name = properties.name,
            .compute_capability = properties.major * 10 + properties.minor,
            .sm_count = properties.multiProcessorCount,
            .shared_memory_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
            .work_queues = work_queues(),
            .uuid = uuid_text(properties.uuid),
            .map_unit = kMapUnit};
  }

  bool is_integrated(int device) override {
    int integrated = 0;
    check(cudaDeviceGetAttribute(&integrated, cudaDevAttrIntegrated, device), "reading properties",
          device);
    return integrated != 0;
  }

  std::shared_ptr<Turns> take_turns(int /*threads*/) override { return nullptr; }

  std::shared_ptr<Collectives> make_collectives(const CollectiveSetup& setup) override {
    return make_nccl_collectives(setup);
  }

  void* allocate(int device, MemoryKind kind, std::size_t bytes) override {
    void* address = nullptr;
    checked(device,
            concat("allocating ", bytes, " bytes",
                   kind == MemoryKind::Device ? "" : " of pinned host memory"),
            [&] {
              return kind == MemoryKind::Device
                         ? cudaMalloc(&address, bytes)
                         : cudaHostAlloc(&address, bytes,
                                         cudaHostAllocPortable | cudaHostAllocMapped);
            });
    return address;
  }

  void free(int device, MemoryKind kind, void* address) noexcept override {
    pending_->wait(device);
    unchecked(device, [&] {
      return kind == MemoryKind::Device ? cudaFree(address) : cudaFreeHost(address);
    });
  }

  void* reserve(int device, std::size_t bytes) override { return reserve_addresses(device, bytes); }

  void unreserve(int device, void* address, std::size_t bytes) noexcept override {
    free_addresses(device, address, bytes);
  }

  void map(int device, void* address, std::size_t bytes) override {
    map_memory(device, address, bytes);
  }

  void unmap(int device, void* address, std::size_t bytes) noexcept override {
    unmap_memory(device, address, bytes);
  }

  void register_host(int device, void* address, std::size_t bytes) override {
    register_memory(device, address, bytes);
  }

  void unregister_host(int device, void* address) noexcept override {
    synchronize_device(device);
    unregister_memory(device, address);
  }

  bool is_page_locked(int device, const void* address) override {
    cudaPointerAttributes attributes{};
    checked(device, "querying an address",
            [&] { return cudaPointerGetAttributes(&attributes, address); });
    return attributes.type == cudaMemoryTypeHost;
  }

  void copy(StreamView stream, void* to, const void* from, std::size_t bytes) override {
    checked(stream.device, "a copy",
            [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)); });
    pending_->mark(stream);
  }

  void zero(StreamView stream, void* address, std::size_t bytes) override {
    checked(stream.device, "zeroing",
            [&] { return cudaMemsetAsync(address, 0, bytes, native(stream)); });
    pending_->mark(stream);
  }

  void map_peer(int device, int peer) override {
    checked(device, concat("mapping the memory of device ", peer), [&] {
      const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
      if (status != cudaErrorPeerAccessAlreadyEnabled) return status;
      cudaGetLastError();
      return cudaSuccess;
    });
  }

  bool can_map_peer(int device, int peer) override {
    int can = 0;
    check(cudaDeviceCanAccessPeer(&can, device, peer), "querying peer access", device);
    return can != 0;
  }

  std::string export_memory(int device, const void* address) override {
    return export_by_ipc(device, address);
  }

  std::shared_ptr<void> import_memory(int device, const std::string& handle) override {
    std::shared_ptr<void> mapping = import_by_ipc(device, handle);
    void* const address = mapping.get();
    return {address, [device, pending = pending_, mapping = std::move(mapping)](void*) mutable {
              pending->wait(device);
              mapping.reset();
            }};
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

  void synchronize_device(int device) noexcept override {
    pending_->wait(device);
    // The caller's own launches and replays leave no mark. They are the caller's to finish, but on
    // every driver so far a free waits for them too.
    unchecked(device, [] {
      void* token = nullptr;
      const cudaError_t status = cudaMalloc(&token, 1);
      return status == cudaSuccess ? cudaFree(token) : status;
    });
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

  bool has_completed(EventView event) override {
    cudaError_t status = cudaSuccess;
    checked(event.device, "queued work", [&] {
      status = cudaEventQuery(native(event));
      return status == cudaErrorNotReady ? cudaSuccess : status;
    });
    return status == cudaSuccess;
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
    if (const auto& collective = launch.collective) {
      return collective->collectives->enqueue(stream, *collective);
    }
    if (!launch.gpu.enqueue) fail(ErrorCode::Misuse, "'", launch.name, "' has no GPU code");
    call(launch.gpu.enqueue, stream, launch.name);
  }

  void mark_launches(StreamView stream) noexcept override { pending_->mark(stream); }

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

  CaptureState capture_state(StreamView stream) override { return capture_info(stream).state; }

  void retain_in_capture(StreamView stream, const std::shared_ptr<void>& token) override {
    using Token = std::shared_ptr<void>;
    cudaGraph_t graph = capture_info(stream).graph;
    checked(stream.device, "tying memory to a graph", [&] {
      auto* copy = new Token(token);
      const auto drop = [](void* held) { delete static_cast<Token*>(held); };
      cudaUserObject_t object = nullptr;
      cudaError_t status =
          cudaUserObjectCreate(&object, copy, drop, 1, cudaUserObjectNoDestructorSync);
      if (status != cudaSuccess) {
        drop(copy);
        return status;
      }
      status = cudaGraphRetainUserObject(graph, object);
      cudaUserObjectRelease(object);
      return status;
    });
  }

  void launch_graph(StreamView stream, GraphView graph) override {
    checked(stream.device, "launching a graph",
            [&] { return cudaGraphLaunch(native(graph), native(stream)); });
    pending_->mark(stream);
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

  std::shared_ptr<PendingWork> pending_ = std::make_shared<PendingWork>();
};

}  // namespace

int cuda_device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

CudaVersions cuda_versions() {
  CudaVersions versions{.nccl = describe_nccl()};
  const auto text = [](int version) { return concat(version / 1000, ".", version % 1000 / 10); };
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0) versions.driver = text(driver);
  versions.runtime = text(CUDART_VERSION);
  return versions;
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
