// A barrier in shared memory that counts arrivals and, from sm_90 on, the bytes of TMA copies.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <cuda/ptx>

#include "core/primitives.cuh"

namespace draftgraph::kernels {

struct Mbarrier {
  std::uint32_t address;

  __device__ std::uint64_t* word() const {
    return static_cast<std::uint64_t*>(__cvta_shared_to_generic(address));
  }
  __device__ void initialise(int arrivals) const { cuda::ptx::mbarrier_init(word(), arrivals); }
  __device__ void arrive() const { cuda::ptx::mbarrier_arrive(word()); }
#if __CUDA_ARCH__ >= 900
  // At the same barrier in a block of this cluster. cuda::ptx's form also fences the whole cluster.
  __device__ void arrive_in_block(int block) const {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
#endif
  // Whether the phase of this parity is over. A new barrier counts phase 1 as over.
  __device__ bool is_over(std::uint32_t parity) const {
    return cuda::ptx::mbarrier_test_wait_parity(word(), parity);
  }
  // The same, but from sm_90 on it sleeps for a while before it says no.
  __device__ bool ends_soon(std::uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
    return cuda::ptx::mbarrier_try_wait_parity(word(), parity);
#else
    return is_over(parity);
#endif
  }
  __device__ void wait(std::uint32_t parity) const {
    while (!ends_soon(parity)) {
    }
  }
  // The phase will also wait for this thread's earlier copy_async() calls.
  __device__ void await_async_copies() const { __pipeline_arrive_on(word()); }
};

#if __CUDA_ARCH__ >= 900
// By all of a cluster's threads: once they have initialised their barriers, and before they exit,
// since until then the other blocks may use those.
__device__ inline void meet_cluster() {
  cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
  __syncthreads();
  __cluster_barrier_arrive_relaxed();
  __cluster_barrier_wait();
}
__device__ inline void leave_cluster() {
  __syncwarp();
  __cluster_barrier_arrive_relaxed();
  __cluster_barrier_wait();
}
#endif

// By a whole warp. The two tests overlap.
__device__ inline void wait_for_both(Mbarrier first, Mbarrier second, std::uint32_t parity) {
#if __CUDA_ARCH__ >= 900
  // cuda::ptx has no bra.uni, which tells the compiler that the lanes leave the loop together.
  asm volatile(
      "{ .reg .pred p, q; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %2; "
      "mbarrier.try_wait.parity.shared.b64 q, [%1], %2; and.pred p, p, q; @!p bra.uni again; }" ::
          "r"(first.address),
      "r"(second.address), "r"(parity)
      : "memory");
#else
  first.wait(parity);
  second.wait(parity);
#endif
}

}  // namespace draftgraph::kernels
