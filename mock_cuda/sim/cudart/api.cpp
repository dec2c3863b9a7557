#include "sim/cudart/api.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::sim {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* meaning;
};

#define DRAFTGRAPH_ERROR(name, meaning) {name, #name, meaning}
constexpr ErrorText kErrors[] = {
    DRAFTGRAPH_ERROR(cudaSuccess, "no error"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidValue, "invalid argument"),
    DRAFTGRAPH_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    DRAFTGRAPH_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    DRAFTGRAPH_ERROR(cudaErrorPeerAccessUnsupported,
                     "peer access is not supported between these two devices"),
    DRAFTGRAPH_ERROR(cudaErrorOperatingSystem,
                     "OS call failed or operation not supported on this OS"),
    DRAFTGRAPH_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    DRAFTGRAPH_ERROR(cudaErrorIllegalState,
                     "the operation cannot be performed in the present state"),
    DRAFTGRAPH_ERROR(cudaErrorNotReady, "device not ready"),
    DRAFTGRAPH_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    DRAFTGRAPH_ERROR(cudaErrorLaunchTimeout, "the launch timed out and was terminated"),
    DRAFTGRAPH_ERROR(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    DRAFTGRAPH_ERROR(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
    DRAFTGRAPH_ERROR(cudaErrorHostMemoryAlreadyRegistered,
                     "part or all of the requested memory range is already mapped"),
    DRAFTGRAPH_ERROR(cudaErrorHostMemoryNotRegistered,
                     "pointer does not correspond to a registered memory region"),
    DRAFTGRAPH_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    DRAFTGRAPH_ERROR(cudaErrorNotPermitted, "operation not permitted"),
    DRAFTGRAPH_ERROR(cudaErrorNotSupported, "operation not supported"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureUnsupported,
                     "operation not permitted when stream is capturing"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureInvalidated,
                     "operation failed due to a previous error during capture"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureMerge,
                     "operation would result in a merge of separate capture sequences"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureUnmatched,
                     "capture was not ended in the same stream as it began"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureIsolation,
                     "dependency created on uncaptured work in another stream"),
    DRAFTGRAPH_ERROR(
        cudaErrorStreamCaptureImplicit,
        "operation would make the legacy stream depend on a capturing blocking stream"),
    DRAFTGRAPH_ERROR(cudaErrorCapturedEvent,
                     "operation not permitted on an event last recorded in a capturing stream"),
    DRAFTGRAPH_ERROR(cudaErrorStreamCaptureWrongThread,
                     "attempt to terminate a thread-local capture sequence from another thread"),
    DRAFTGRAPH_ERROR(cudaErrorGraphExecUpdateFailure, "the graph update was not performed"),
    DRAFTGRAPH_ERROR(cudaErrorUnknown, "unknown error"),
};
#undef DRAFTGRAPH_ERROR

const char* describe(cudaError_t error, const char* ErrorText::* field) {
  const auto* found = std::ranges::find(kErrors, error, &ErrorText::error);
  return found == std::end(kErrors) ? "unrecognized error code" : found->*field;
}

}  // namespace

cudaError_t cuda_call(const char* name, const std::function<void(Call&)>& body) {
  // Leaves out the leading underscores of nvcc's calls, and the per-thread suffix.
  std::string_view plain = name;
  plain.remove_prefix(plain.find_first_not_of('_'));
  const auto error =
      static_cast<cudaError_t>(model().call(plain.substr(0, plain.find('_')), body).status);
  if (error != cudaSuccess) last_error = error;
  return error;
}

cudaError_t cuda_query(const char* name, const std::function<bool(Call&)>& body) {
  bool finished = false;
  const cudaError_t error = cuda_call(name, [&](Call& call) { finished = body(call); });
  return error == cudaSuccess && !finished ? cudaErrorNotReady : error;
}

void refuse_unsupported(Call& call, std::string_view use) {
  report_unsupported(call, concat(call.name(), " ", use));
  mock::refuse(Status::NotSupported, use);
}

// Called by the generated definitions.
int unsupported_cudart(const char* name) {
  report_unsupported(name);
  return last_error = cudaErrorNotSupported;
}

}  // namespace draftgraph::sim

using namespace draftgraph::sim;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return describe(error, &ErrorText::name); }
const char* cudaGetErrorString(cudaError_t error) { return describe(error, &ErrorText::meaning); }
