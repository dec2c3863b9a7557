// Bounds a spin, so that a kernel reports what it waited for instead of hanging.
#pragma once

#include <cuda/atomic>

#include "core/primitives.cuh"
#include "exchange/exchange.hpp"

namespace draftgraph::kernels {

template <typename Word>
using SystemAtomic = cuda::atomic_ref<Word, cuda::thread_scope_system>;

__device__ inline auto device_status(const Deadline& deadline) {
  return cuda::atomic_ref<std::uint32_t, cuda::thread_scope_device>(*deadline.device_status);
}
__device__ inline std::uint32_t current_status(const Deadline& deadline) {
  return device_status(deadline).load(cuda::memory_order_relaxed);
}

// Polls until arrived(). At the deadline it leaves `failure` in the status and returns false, and
// so it does early once gives_up(status) says that an earlier wait failed.
template <typename Arrived, typename GivesUp>
__device__ bool spin_until(const Deadline& deadline, std::uint32_t failure, const Arrived& arrived,
                           const GivesUp& gives_up) {
  constexpr unsigned kPollsPerCheck = 256;
  std::uint64_t since = 0;
#pragma unroll 1
  for (unsigned polls = 1; !arrived(); ++polls) {
    if (polls % kPollsPerCheck != 0) continue;
    if (gives_up(current_status(deadline))) return false;
    const std::uint64_t now = cuda::ptx::get_sreg_globaltimer();
    if (since == 0) since = now;
    if (now < since + deadline.nanoseconds) continue;
    SystemAtomic<std::uint32_t>(*deadline.status).store(failure, cuda::memory_order_relaxed);
    device_status(deadline).store(failure, cuda::memory_order_relaxed);
    return false;
  }
  return true;
}

}  // namespace draftgraph::kernels
