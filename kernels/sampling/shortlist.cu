// A warp for each row and group. The grid is (groups, row), so a block's warps read neighbouring
// logits.
#include "sampling/row_reduction.cuh"
#include "sampling/shortlist.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 8;

// Both rows start on 16-byte boundaries.
template <typename T>
__device__ float warp_dot(const T* a, const T* b, int count) {
  struct alignas(16) Eight {
    T at[8];
  };
  float sum = 0;
#pragma unroll 5
  for (int i = lane_index(); i < count / 8; i += kWarpSize) {
    const Eight x = reinterpret_cast<const Eight*>(a)[i];
    const Eight y = reinterpret_cast<const Eight*>(b)[i];
#pragma unroll
    for (int j = 0; j < 8; ++j) sum += static_cast<float>(x.at[j]) * static_cast<float>(y.at[j]);
  }
  const int last = count / 8 * 8 + lane_index();
  if (last < count) sum += static_cast<float>(a[last]) * static_cast<float>(b[last]);
  return lane_sum(sum);
}

template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    shortlist_kernel(const __grid_constant__ Shortlist shortlist) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int row = static_cast<int>(blockIdx.y);
  const int group = block_index() * kWarps + warp_index();
  if (group >= shortlist.groups) return;
  const Operands& head = shortlist.head;
  const float scale = shortlist.scale.of_row(row);
  const int column =
      token_of(best_of_lanes(shortlist.best_of(row, group, lane_index(), kWarpSize)));
  const float logit =
      warp_dot(head.input.row<const T>(row), head.weight.row<const T>(column), head.depth);
  if (lane_index() == 0) shortlist.logits.row(row)[column] = logit * scale;
}

}  // namespace

GpuCode shortlist_on_gpu(const Rank& rank, const Shortlist& shortlist) {
  const dim3 blocks(ceil_div(shortlist.groups, kWarps), shortlist.head.rows);
  return for_element(shortlist.head.dtype, [&](auto element) {
    return kernel_code(rank, shortlist_kernel<decltype(element)>, {blocks, kWarps * kWarpSize},
                       shortlist);
  });
}

}  // namespace draftgraph::kernels
