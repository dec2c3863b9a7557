#include "engine/ring_push.hpp"

namespace draftgraph {
namespace {

constexpr int kThreads = 256;

__global__ void ring_push(RingPush push) {
  const std::uint32_t place = *push.next;
  for (std::size_t i = threadIdx.x; i < push.words; i += kThreads) {
    push.ring[place * push.words + i] = push.from[i];
  }
  __syncthreads();
  if (threadIdx.x == 0) *push.next = (place + 1) % push.places;
}

}  // namespace

GpuCode ring_push_on_gpu(const RingPush& push) {
  return {.enqueue =
              [push](StreamView stream) {
                ring_push<<<1, kThreads, 0, static_cast<cudaStream_t>(stream.handle)>>>(push);
              },
          .prime =
              [](StreamView /*stream*/) {
                cudaFuncAttributes attributes{};
                cudaFuncGetAttributes(&attributes, ring_push);  // which loads it
              }};
}

}  // namespace draftgraph
