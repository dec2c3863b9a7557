#include "check/arguments.hpp"

#include <cupti.h>

#include <map>

#include "rules/wording.hpp"

namespace draftgraph::check {
namespace {

Handle number(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
Address number(CUdeviceptr address) { return address; }

// CUPTI names the members of its structs as cuda.h names the parameters, which is regular enough
// for one reader to serve them all.
template <typename Arguments>
void read_stream(const Arguments& given, DriverCall& call) {
  if constexpr (requires { given.hStream; }) call.stream = number(given.hStream);
  if constexpr (requires { given.stream; }) call.stream = number(given.stream);
  if constexpr (requires { given.config; }) {
    if (given.config != nullptr) call.stream = number(given.config->hStream);
  }
  if constexpr (requires { given.phStream; }) {
    if (call.result == 0) call.stream = number(*given.phStream);
  }
  if constexpr (requires { given.mode; }) call.capture_mode = given.mode;
  if constexpr (requires { given.dev; }) call.device = given.dev;
}

template <typename Arguments>
void read_event(const Arguments& given, DriverCall& call) {
  if constexpr (requires { given.hEvent; }) call.event = number(given.hEvent);
  if constexpr (requires { given.hEnd; }) call.event = number(given.hEnd);
  if constexpr (requires { given.phEvent; }) {
    if (call.result == 0) call.event = number(*given.phEvent);
  }
  if constexpr (std::is_same_v<Arguments, cuEventRecordWithFlags_params>) {
    call.external = (given.flags & CU_EVENT_RECORD_EXTERNAL) != 0;
  }
  if constexpr (std::is_same_v<Arguments, cuStreamWaitEvent_params>) {
    call.external = (given.Flags & CU_EVENT_WAIT_EXTERNAL) != 0;
  }
}

template <typename Arguments>
void read_memory(const Arguments& given, DriverCall& call) {
  if (call.result != 0) return;
  if constexpr (requires { *given.dptr; }) {
    call.address = *given.dptr;
  } else if constexpr (requires { given.dptr; }) {
    call.address = given.dptr;
  }
  if constexpr (requires { given.pp; }) call.address = number(*given.pp);
  if constexpr (requires { given.p; }) call.address = number(given.p);
  if constexpr (requires { given.ptr; }) call.address = number(given.ptr);
  if constexpr (requires { given.bytesize; }) call.bytes = given.bytesize;
  if constexpr (requires { given.size; }) call.bytes = given.size;
  if constexpr (requires { given.pPitch; }) call.bytes = *given.pPitch * given.Height;
}

template <typename Arguments>
void read_graph(const Arguments& given, DriverCall& call) {
  if constexpr (std::is_same_v<Arguments, cuGraphLaunch_params>) {
    call.instance = number(given.hGraph);
  } else if constexpr (requires { given.hGraph; }) {
    call.graph = number(given.hGraph);
  }
  if constexpr (requires { given.hGraphExec; }) call.instance = number(given.hGraphExec);
  if constexpr (requires { given.hNode; }) call.node = number(given.hNode);
  if constexpr (requires { given.phGraph; }) {
    if (call.result == 0 && given.phGraph != nullptr) call.graph = number(*given.phGraph);
  }
  if constexpr (requires { given.phGraphExec; }) {
    if (call.result == 0) call.instance = number(*given.phGraphExec);
  }
}

template <typename Arguments>
Function function(Action action, std::string_view op = {}, Memory memory = Memory::Device) {
  const auto read = [](const void* arguments, DriverCall& call) {
    const auto& given = *static_cast<const Arguments*>(arguments);
    read_stream(given, call);
    read_event(given, call);
    read_memory(given, call);
    read_graph(given, call);
  };
  // Work that names no stream goes to the default one.
  const bool has_stream = !op.empty() || requires(Arguments given) { given.hStream; };
  return {action, op, memory, read, has_stream};
}

#define FUNCTION(name, ...) {#name, function<name##_params>(__VA_ARGS__)}

const std::map<std::string_view, Function>& known_functions() {
  static const std::map<std::string_view, Function> kFunctions{
      FUNCTION(cuStreamCreate, Action::CreateStream),
      FUNCTION(cuStreamCreateWithPriority, Action::CreateStream),
      FUNCTION(cuGreenCtxStreamCreate, Action::CreateStream),
      FUNCTION(cuStreamDestroy_v2, Action::DestroyStream),
      FUNCTION(cuStreamSynchronize, Action::UseStream),
      FUNCTION(cuStreamQuery, Action::UseStream),
      FUNCTION(cuGraphUpload, Action::UseStream),
      FUNCTION(cuEventCreate, Action::CreateEvent),
      FUNCTION(cuEventRecord, Action::RecordEvent),
      FUNCTION(cuEventRecordWithFlags, Action::RecordEvent),
      FUNCTION(cuStreamWaitEvent, Action::WaitForEvent),
      FUNCTION(cuEventQuery, Action::UseEvent),
      FUNCTION(cuEventSynchronize, Action::UseEvent),
      FUNCTION(cuEventElapsedTime_v2, Action::UseEvent),
      FUNCTION(cuCtxSynchronize_v2, Action::WaitForDevice),
      {"cuCtxSynchronize", {Action::WaitForDevice}},
      FUNCTION(cuDevicePrimaryCtxReset_v2, Action::ResetDevice),
      FUNCTION(cuStreamBeginCapture_v2, Action::BeginCapture),
      FUNCTION(cuStreamBeginCaptureToGraph, Action::BeginCapture),
      FUNCTION(cuStreamEndCapture, Action::EndCapture),
      FUNCTION(cuStreamIsCapturing, Action::AskAboutCapture),
      FUNCTION(cuStreamGetCaptureInfo_v2, Action::AskAboutCapture),
      FUNCTION(cuStreamGetCaptureInfo_v3, Action::AskAboutCapture),
      FUNCTION(cuLaunchKernel, Action::Work, kKernelOp),
      FUNCTION(cuLaunchKernelEx, Action::Work, kKernelOp),
      FUNCTION(cuLaunchCooperativeKernel, Action::Work, kKernelOp),
      FUNCTION(cuLaunchHostFunc, Action::Work, "host function"),
      FUNCTION(cuStreamAddCallback, Action::Work, "host function"),
      FUNCTION(cuStreamWriteValue32_v2, Action::Work, "memory operation"),
      FUNCTION(cuStreamWriteValue64_v2, Action::Work, "memory operation"),
      FUNCTION(cuStreamWaitValue32_v2, Action::Work, "memory operation"),
      FUNCTION(cuStreamWaitValue64_v2, Action::Work, "memory operation"),
      FUNCTION(cuStreamBatchMemOp_v2, Action::Work, "memory operation"),
      FUNCTION(cuMemcpy, Action::Work, "copy"),
      FUNCTION(cuMemcpyPeer, Action::Work, "copy"),
      FUNCTION(cuMemcpyHtoD_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyDtoH_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyDtoD_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyAtoH_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyHtoA_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyAtoD_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyDtoA_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyAtoA_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy2D_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy2DUnaligned_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy3D_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy3DPeer, Action::Work, "copy"),
      FUNCTION(cuMemcpyAsync, Action::Work, "copy"),
      FUNCTION(cuMemcpyPeerAsync, Action::Work, "copy"),
      FUNCTION(cuMemcpyHtoDAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyDtoHAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyDtoDAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyAtoHAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpyHtoAAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy2DAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy3DAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy3DPeerAsync, Action::Work, "copy"),
      FUNCTION(cuMemcpyBatchAsync, Action::Work, "copy"),
      FUNCTION(cuMemcpyBatchAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemcpy3DBatchAsync, Action::Work, "copy"),
      FUNCTION(cuMemcpy3DBatchAsync_v2, Action::Work, "copy"),
      FUNCTION(cuMemsetD8_v2, Action::Work, "fill"),
      FUNCTION(cuMemsetD16_v2, Action::Work, "fill"),
      FUNCTION(cuMemsetD32_v2, Action::Work, "fill"),
      FUNCTION(cuMemsetD2D8_v2, Action::Work, "fill"),
      FUNCTION(cuMemsetD2D16_v2, Action::Work, "fill"),
      FUNCTION(cuMemsetD2D32_v2, Action::Work, "fill"),
      FUNCTION(cuMemsetD8Async, Action::Work, "fill"),
      FUNCTION(cuMemsetD16Async, Action::Work, "fill"),
      FUNCTION(cuMemsetD32Async, Action::Work, "fill"),
      FUNCTION(cuMemsetD2D8Async, Action::Work, "fill"),
      FUNCTION(cuMemsetD2D16Async, Action::Work, "fill"),
      FUNCTION(cuMemsetD2D32Async, Action::Work, "fill"),
      FUNCTION(cuMemAlloc_v2, Action::Allocate),
      FUNCTION(cuMemAllocPitch_v2, Action::Allocate),
      FUNCTION(cuMemAllocManaged, Action::Allocate),
      FUNCTION(cuMemAllocAsync, Action::Allocate, kAllocateOp),
      FUNCTION(cuMemAllocFromPoolAsync, Action::Allocate, kAllocateOp),
      FUNCTION(cuMemAllocHost_v2, Action::Allocate, "", Memory::Pinned),
      FUNCTION(cuMemHostAlloc, Action::Allocate, "", Memory::Pinned),
      FUNCTION(cuMemHostRegister_v2, Action::Allocate, "", Memory::Registered),
      FUNCTION(cuMemMap, Action::Allocate, "", Memory::Mapped),
      FUNCTION(cuMemFree_v2, Action::Release),
      FUNCTION(cuMemFreeHost, Action::Release),
      FUNCTION(cuMemHostUnregister, Action::Release),
      FUNCTION(cuMemUnmap, Action::Release),
      FUNCTION(cuMemFreeAsync, Action::Release, "free"),
      FUNCTION(cuGraphInstantiate, Action::Instantiate),
      FUNCTION(cuGraphInstantiate_v2, Action::Instantiate),
      FUNCTION(cuGraphInstantiateWithFlags, Action::Instantiate),
      FUNCTION(cuGraphInstantiateWithParams, Action::Instantiate),
      FUNCTION(cuGraphExecUpdate, Action::Update),
      FUNCTION(cuGraphExecUpdate_v2, Action::Update),
      FUNCTION(cuGraphExecNodeSetParams, Action::EditNode),
      FUNCTION(cuGraphExecKernelNodeSetParams, Action::EditNode),
      FUNCTION(cuGraphExecKernelNodeSetParams_v2, Action::EditNode),
      FUNCTION(cuGraphExecMemcpyNodeSetParams, Action::EditNode),
      FUNCTION(cuGraphExecMemsetNodeSetParams, Action::EditNode),
      FUNCTION(cuGraphExecChildGraphNodeSetParams, Action::EditNode),
      FUNCTION(cuGraphNodeSetEnabled, Action::EditNode),
      FUNCTION(cuGraphLaunch, Action::Replay, rules::wording::kGraphLaunch),
      FUNCTION(cuGraphDestroy, Action::DestroyGraph),
      FUNCTION(cuGraphExecDestroy, Action::DestroyInstance),
  };
  return kFunctions;
}

}  // namespace

void Function::decode(const void* arguments, DriverCall& call) const {
  call.action = action;
  call.op = op;
  call.memory = memory;
  if (read != nullptr) read(arguments, call);
  if (has_stream && call.stream == kNoStream) call.stream = default_stream;
}

// Code built with `--default-stream per-thread` calls a twin with a suffix and the same arguments.
Function function_named(std::string_view name) {
  const bool is_per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
  const auto found = known_functions().find(is_per_thread ? name.substr(0, name.rfind('_')) : name);
  if (found == known_functions().end()) return {};
  Function function = found->second;
  if (is_per_thread) function.default_stream = kPerThreadStream;
  return function;
}

}  // namespace draftgraph::check
