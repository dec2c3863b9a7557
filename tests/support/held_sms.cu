#include <cuda/atomic>
#include <cuda/std/chrono>

#include "held_sms.hpp"

namespace draftgraph::test {
namespace {

__global__ void hold_kernel(Hold* hold) {
  using Word = cuda::atomic_ref<std::uint32_t, cuda::thread_scope_system>;
  using Clock = cuda::std::chrono::system_clock;
  const auto limit = Clock::now() + cuda::std::chrono::seconds(20);
  Word(hold->has_started).store(1);  // over PCIe, host memory has no atomic addition
  while (Word(hold->is_released).load() == 0 && Clock::now() < limit) __nanosleep(100'000);
}

}  // namespace

void hold_sms(StreamView stream, int count, int shared_bytes, Hold* hold) {
  cudaFuncSetAttribute(hold_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  hold_kernel<<<count, 1, shared_bytes, static_cast<cudaStream_t>(stream.handle)>>>(hold);
}

}  // namespace draftgraph::test
