// Merges the pieces of the items that span blocks, in the order of their keys. The math warps of
// all blocks share this work: a task is one slab of one query.
#pragma once

#include "attention/attention.hpp"
#include "core/candidate.hpp"
#include "exchange/handover.cuh"
#include "pipeline/ring.cuh"

namespace draftgraph::kernels {

template <typename T, int kSize, int kWarps>
class SplitMerger {
 public:
  // Starts to load this warp's first task, so that it is there once the block's pieces are done.
  __device__ SplitMerger(const Attention& attention, const GridSync& sync)
      : attention_(attention), sync_(sync), item_(item_of(first_task())) {}

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (int task = first_task(); item_.count > 0;) {
      const QueryTile item = item_;
      const int part = modulo(task, tasks_each());
      task += kWarps * block_count();
      item_ = item_of(task);
      if (part / kSlabs >= item.count) continue;
      if (item.splits <= 4) {
        merge<4>(item, part);
      } else {
        merge<16>(item, part);
      }
    }
  }

 private:
  static constexpr int kSlabs = ceil_div(kSize, kSlabColumns);
  static_assert(kSlabColumns == 4 * kWarpSize);

  __device__ static int first_task() {
    return uniform_warp_index() * block_count() + block_index();
  }
  __device__ int tasks_each() const { return attention_.most_queries * kSlabs; }
  __device__ QueryTile item_of(int task) const {
    const int index = quotient(task, tasks_each());
    return index < attention_.blocks ? attention_.merges[index] : QueryTile{};
  }

  // A lane takes one piece's total, and four columns of every piece's values.
  template <int kAtOnce>
  __device__ __forceinline__ void merge(const QueryTile& item, int part) const {
    const int lane = lane_index();
    const int size = attention_.kv.shape.head_size;
    const int column = part % kSlabs * kSlabColumns + lane * 4;
    float max = -INFINITY;
    float sum = 0;
    float4 out{};
#pragma unroll 1
    for (int first = 0; first < item.splits; first += kAtOnce) {
      const int place = part * attention_.places() + item.place + first;
      const bool has_total = lane < min(item.splits - first, kAtOnce);
      uint2* totals = reinterpret_cast<uint2*>(attention_.split_totals) + (place + lane);
      uint2 total = has_total ? uint2{} : uint2{sealed(-INFINITY), sealed(0)};
      HandedFours<kAtOnce> values(attention_.split_values + (place * kSlabColumns + lane * 4),
                                  kSlabColumns, column < size ? item.splits - first : 0);
      take_over(sync_, [&](const auto& visit) {
        values.for_each(visit);
        if (has_total) visit(totals, total);
      });
      const float raised = fmaxf(
          max, from_ordered_bits(__reduce_max_sync(kAllLanes, ordered_bits(unsealed(total.x)))));
      const float kept = sum == 0 ? 0 : power_of_two(max - raised);
      const float weight = unsealed(total.y) == 0 ? 0 : power_of_two(unsealed(total.x) - raised);
      max = raised;
      sum = sum * kept + lane_sum(weight * unsealed(total.y));
      out = {out.x * kept, out.y * kept, out.z * kept, out.w * kept};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        add_scaled(out, values[i], __shfl_sync(kAllLanes, weight, i));
    }
    const int query = item.first + part / kSlabs;
    const int head = item.kv_head * attention_.group + modulo(query, attention_.group);
    float4 result{};
    if (sum != 0) add_scaled(result, out, __fdividef(1, sum));
    store_four(attention_.out.row<T>(quotient(query, attention_.group)) + (head * size + column),
               size - column, result);
  }

  const Attention& attention_;
  const GridSync& sync_;
  QueryTile item_;
};

}  // namespace draftgraph::kernels
