#include "fake_driver.hpp"

#include <array>
#include <map>

namespace draftgraph::test {
namespace {

constexpr const char* kKernel = "_Z5scalePf";

#define DRIVER(name) {{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name}, #name}
#define RUNTIME(name) {{CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name}, #name}

const char* name_of(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  static const std::map<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>, const char*> kNames{
      DRIVER(cuMemAlloc_v2),
      RUNTIME(cudaMalloc_v3020),
      DRIVER(cuMemFree_v2),
      RUNTIME(cudaFree_v3020),
      DRIVER(cuStreamBeginCapture_v2),
      RUNTIME(cudaStreamBeginCapture_v10000),
      DRIVER(cuStreamEndCapture),
      RUNTIME(cudaStreamEndCapture_v10000),
      DRIVER(cuLaunchKernel),
      RUNTIME(cudaLaunchKernel_v7000),
      DRIVER(cuGraphInstantiateWithFlags),
      RUNTIME(cudaGraphInstantiate_v12000),
      DRIVER(cuGraphLaunch),
      RUNTIME(cudaGraphLaunch_v10000),
      DRIVER(cuModuleLoad)};
  const auto found = kNames.find({domain, id});
  return found == kNames.end() ? nullptr : found->second;
}

CUgraphNode the_node() { return reinterpret_cast<CUgraphNode>(&fake_driver()); }

}  // namespace

FakeDriver& fake_driver() {
  static FakeDriver driver;
  return driver;
}

void FakeDriver::call(CUpti_CallbackId runtime_call, CUpti_CallbackId driver_call,
                      const void* arguments, CUresult result,
                      const std::function<void()>& meanwhile) const {
  const auto report = [&](CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          CUpti_ApiCallbackSite site) {
    const CUpti_CallbackData data{site, name_of(domain, id), arguments, &result, kKernel};
    if (enabled.contains({domain, id})) subscriber(nullptr, domain, id, &data);
  };
  report(CUPTI_CB_DOMAIN_RUNTIME_API, runtime_call, CUPTI_API_ENTER);
  report(CUPTI_CB_DOMAIN_DRIVER_API, driver_call, CUPTI_API_ENTER);
  meanwhile();
  report(CUPTI_CB_DOMAIN_DRIVER_API, driver_call, CUPTI_API_EXIT);
  report(CUPTI_CB_DOMAIN_RUNTIME_API, runtime_call, CUPTI_API_EXIT);
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,readability-named-parameter)
extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  if (fake_driver().subscriber != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  fake_driver().subscriber = callback;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  fake_driver().enabled.erase({domain, id});
  if (on != 0) fake_driver().enabled.emplace(domain, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = name_of(domain, id);
  return *name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*,
                                CUgraph*, const CUgraphNode** latest, const CUgraphEdgeData**,
                                size_t* count) {
  static CUgraphNode node = the_node();
  if (stream == fake_driver().capturing) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  *latest = &node;
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph, CUgraphNode* nodes, size_t* count) {
  if (nodes != nullptr) *nodes = the_node();
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType* type) {
  *type = CU_GRAPH_NODE_TYPE_KERNEL;
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode, CUDA_KERNEL_NODE_PARAMS* kernel) {
  static std::vector<void*> each;
  static std::vector<CUdeviceptr> packed;
  static std::array<void*, 3> extra;
  each.clear();
  packed.clear();
  for (std::vector<CUdeviceptr>& parameter : fake_driver().parameters) {
    each.push_back(parameter.data());
    packed.insert(packed.end(), parameter.begin(), parameter.end());
  }
  extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed.data(), CU_LAUNCH_PARAM_END};
  (fake_driver().packs_parameters ? kernel->extra : kernel->kernelParams) =
      fake_driver().packs_parameters ? extra.data() : each.data();
  return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char** name, CUkernel) {
  *name = kKernel;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetParamInfo(CUkernel, size_t index, size_t* offset, size_t* size) {
  if (index >= fake_driver().parameters.size()) return CUDA_ERROR_INVALID_VALUE;
  *offset = index == 0 ? 0 : *offset + *size;
  *size = fake_driver().parameters[index].size() * sizeof(CUdeviceptr);
  return CUDA_SUCCESS;
}

// The library's defaults for these answers will do.
CUptiResult cuptiGetResultString(CUptiResult, const char**) { return CUPTI_ERROR_UNKNOWN; }
CUresult cuCtxGetDevice(CUdevice*) { return CUDA_ERROR_UNKNOWN; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_ERROR_UNKNOWN; }
CUresult cuFuncGetName(const char**, CUfunction) { return CUDA_ERROR_UNKNOWN; }
CUresult cuFuncGetParamInfo(CUfunction, size_t, size_t*, size_t*) { return CUDA_ERROR_UNKNOWN; }
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode, CUDA_MEMCPY3D*) { return CUDA_ERROR_UNKNOWN; }
CUresult cuGraphMemsetNodeGetParams(CUgraphNode, CUDA_MEMSET_NODE_PARAMS*) {
  return CUDA_ERROR_UNKNOWN;
}
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode, CUgraph*) { return CUDA_ERROR_UNKNOWN; }
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,readability-named-parameter)

}  // namespace draftgraph::test
