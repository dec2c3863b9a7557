// Launches of kernels, host functions and graphs.
#include "sim/cudart/work.hpp"

using namespace draftgraph;
using namespace draftgraph::sim;

namespace {

cudaError_t launch(const char* name, const void* function, dim3 grid, dim3 block, void** arguments,
                   size_t shared_bytes, cudaStream_t stream) {
  return cuda_call(name, [&](Call& call) {
    const mock::StreamPtr target = model().streams.use_for_work(call, stream_of(stream));
    mock::Captures::require_active(*target);
    try {
      require(shared_bytes <= UINT32_MAX);
      mock::Work work = kernel_work(call, {const_cast<void*>(function), grid, block,
                                           static_cast<unsigned>(shared_bytes), arguments});
      if (work.device != target->device()) {
        model().refuse_wrong_device(call, rules::wording::launch_from(work.label->op, work.device),
                                    *target);
      }
      model().streams.enqueue(call, *target, mock::share(std::move(work)));
    } catch (const mock::Outcome&) {
      if (target->position.capture) target->position.capture->invalidated = true;
      throw;
    }
  });
}

}  // namespace

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return launch(__func__, function, grid, block, arguments, shared_bytes, stream);
}

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define __cudaLaunchKernel __cudaLaunchKernel_ptsz
#endif
extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block,
                                          void** arguments, size_t shared_bytes,
                                          cudaStream_t stream) {
  return launch(__func__, kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return launch(__func__, function, grid, block, arguments, shared_bytes, stream);
}

// Launch attributes change how a kernel runs, not what it follows, except those that record events.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  if (config == nullptr) return cuda_call(__func__, [](Call&) { require(false); });
  for (const cudaLaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id == cudaLaunchAttributeProgrammaticEvent ||
        attribute.id == cudaLaunchAttributeLaunchCompletionEvent) {
      return cuda_call(__func__,
                       [](Call& call) { refuse_unsupported(call, "with an event attribute"); });
    }
  }
  return launch(__func__, function, config->gridDim, config->blockDim, arguments,
                config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return cuda_call(__func__, [&](Call& call) {
    require(function != nullptr);
    const mock::StreamPtr target = model().streams.use_for_work(call, stream_of(stream));
    model().streams.enqueue(
        call, *target, mock::share(host_work(call, target->device(), [=] { function(data); })));
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags) {
  return cuda_call(__func__, [&](Call& call) {
    require(callback != nullptr && flags == 0);
    const mock::StreamPtr target = model().streams.use_for_work(call, stream_of(stream));
    model().captures.check_not_captured(call, *target);
    const auto run = [=] { callback(stream, cudaSuccess, data); };
    model().streams.enqueue(call, *target, mock::share(host_work(call, target->device(), run)));
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return cuda_call(__func__,
                   [&](Call& call) { model().replays.launch(call, instance, stream_of(stream)); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t instance, cudaStream_t stream) {
  return cuda_call(__func__,
                   [&](Call& call) { model().replays.upload(call, instance, stream_of(stream)); });
}

cudaError_t cudaGraphInstantiateWithParams(cudaGraphExec_t* instance, cudaGraph_t graph,
                                           cudaGraphInstantiateParams* parameters) {
  if (parameters == nullptr) return cuda_call(__func__, [](Call&) { require(false); });
  const cudaError_t error =
      cudaGraphInstantiate(instance, graph, parameters->flags & ~cudaGraphInstantiateFlagUpload);
  parameters->errNode_out = nullptr;
  parameters->result_out =
      error == cudaSuccess ? cudaGraphInstantiateSuccess : cudaGraphInstantiateError;
  const bool uploads =
      error == cudaSuccess && (parameters->flags & cudaGraphInstantiateFlagUpload) != 0;
  return uploads ? cudaGraphUpload(*instance, parameters->uploadStream) : error;
}
