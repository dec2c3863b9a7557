#include "check/queries.hpp"

#include <cuda.h>

#include "check/arguments.hpp"
#include "check/parameters.hpp"
#include "sim/signature.hpp"

namespace draftgraph::check {
namespace {

template <typename Pointer>
Pointer from(Handle handle) {
  return reinterpret_cast<Pointer>(handle);  // NOLINT(performance-no-int-to-ptr)
}

// A launch may pass its parameters packed into one buffer.
const std::byte* packed_parameters(void** extra) {
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) return static_cast<const std::byte*>(extra[1]);
  }
  return nullptr;
}

void read_kernel(CUgraphNode handle, Node& node) {
  CUDA_KERNEL_NODE_PARAMS kernel{};
  if (cuGraphKernelNodeGetParams(handle, &kernel) != CUDA_SUCCESS) return;
  const char* mangled = nullptr;
  // A node holds a function of one context, or a kernel of any.
  const bool is_function = cuFuncGetName(&mangled, kernel.func) == CUDA_SUCCESS;
  if (!is_function) cuKernelGetName(&mangled, kernel.kern);
  node.op = kernel_name(mangled);
  const std::byte* packed = packed_parameters(kernel.extra);
  if (packed == nullptr && kernel.kernelParams == nullptr) return;
  std::size_t offset = 0;
  std::size_t size = 0;
  const auto find_parameter = [&](std::size_t index) {
    return is_function ? cuFuncGetParamInfo(kernel.func, index, &offset, &size)
                       : cuKernelGetParamInfo(kernel.kern, index, &offset, &size);
  };
  for (std::size_t index = 0; find_parameter(index) == CUDA_SUCCESS; ++index) {
    const void* start = packed != nullptr ? packed + offset : kernel.kernelParams[index];
    add_parameter({static_cast<const std::byte*>(start), size}, node);
  }
}

void read_copy(CUgraphNode handle, Node& node) {
  CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_HOST, .dstMemoryType = CU_MEMORYTYPE_HOST};
  if (cuGraphMemcpyNodeGetParams(handle, &copy) != CUDA_SUCCESS) return;
  const auto add = [&](CUmemorytype type, const void* host, CUdeviceptr device,
                       std::size_t offset) {
    if (type == CU_MEMORYTYPE_ARRAY) return;
    node.addresses.push_back(
        (type == CU_MEMORYTYPE_HOST ? reinterpret_cast<Address>(host) : device) + offset);
  };
  node.op = "copy";
  add(copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcXInBytes);
  add(copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstXInBytes);
}

void read_fill(CUgraphNode handle, Node& node) {
  CUDA_MEMSET_NODE_PARAMS fill{};
  if (cuGraphMemsetNodeGetParams(handle, &fill) != CUDA_SUCCESS) return;
  node.op = "fill";
  node.addresses = {fill.dst};
}

void add_node(CUgraphNode handle, std::vector<Node>& nodes) {
  Node node{reinterpret_cast<Handle>(handle)};
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  cuGraphNodeGetType(handle, &type);
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) read_kernel(handle, node);
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY) read_copy(handle, node);
  if (type == CU_GRAPH_NODE_TYPE_MEMSET) read_fill(handle, node);
  if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) node.op = kAllocateOp;
  nodes.push_back(node);
  CUgraph child = nullptr;
  if (type != CU_GRAPH_NODE_TYPE_GRAPH ||
      cuGraphChildGraphNodeGetGraph(handle, &child) != CUDA_SUCCESS) {
    return;
  }
  for (Node& inner : nodes_of(reinterpret_cast<Handle>(child))) {
    inner.handle = node.handle;
    nodes.push_back(std::move(inner));
  }
}

}  // namespace

int current_device() {
  CUdevice device = 0;
  cuCtxGetDevice(&device);
  return device;
}

bool is_thread_relaxed() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS) return false;
  const bool is_relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  cuThreadExchangeStreamCaptureMode(&mode);
  return is_relaxed;
}

void ask_about_stream(DriverCall& call) {
  // After these, the handle may not be a stream's.
  if (call.action == Action::DestroyStream || call.result == CUDA_ERROR_INVALID_HANDLE ||
      call.result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    return;
  }
  if (call.stream == kNoStream || call.stream == kLegacyStream) return;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* latest = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  cuStreamGetCaptureInfo(from<CUstream>(call.stream), &status, nullptr, nullptr, &latest, &edges,
                         &count);
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) call.stream_state = StreamState::Invalidated;
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  call.stream_state = StreamState::Capturing;
  if (call.action != Action::Work || call.result != CUDA_SUCCESS) return;
  for (CUgraphNode node : std::vector(latest, latest + count)) add_node(node, call.nodes);
}

std::vector<Node> nodes_of(Handle graph) {
  std::size_t count = 0;
  cuGraphGetNodes(from<CUgraph>(graph), nullptr, &count);
  std::vector<CUgraphNode> handles(count);
  if (count > 0) cuGraphGetNodes(from<CUgraph>(graph), handles.data(), &count);
  std::vector<Node> nodes;
  for (CUgraphNode handle : handles) add_node(handle, nodes);
  return nodes;
}

std::string kernel_name(const char* mangled) {
  constexpr std::size_t kLongest = 160;  // PyTorch's run to thousands
  if (mangled == nullptr) return std::string(kKernelOp);
  const std::string name = sim::parse_signature(mangled).name;
  return name.size() <= kLongest ? name : name.substr(0, kLongest) + "...";
}

}  // namespace draftgraph::check
