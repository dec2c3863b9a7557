#include "rows/cache_spec.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

std::string KvShape::gpu_refusal() const {
  if (head_size % 8 == 0 && head_size <= kMaxGpuHeadSize) return {};
  return concat("head_dim is ", head_size, ", but the GPU kernels take multiples of 8 up to ",
                kMaxGpuHeadSize);
}

CacheGroup CacheGroup::slice_layers(int first, int count) const {
  constexpr std::size_t kLayerBytes = 2 * sizeof(void*);
  const auto begin = planes.begin() + std::ptrdiff_t{2} * first;
  return {shape,
          window,
          page_tokens,
          {begin, begin + std::ptrdiff_t{2} * count},
          plane_addresses.slice(first * kLayerBytes, count * kLayerBytes),
          block_table,
          lost_rows};
}

std::vector<void*> CacheGroup::list_addresses() const {
  std::vector<void*> addresses(planes.size());
  std::ranges::transform(planes, addresses.begin(),
                         [](const Matrix& plane) { return plane.buffer.data(); });
  return addresses;
}

BlockTable BlockTable::declare(Launch& launch, const CacheGroup& group) {
  const Matrix& table = group.block_table;
  return {reads<std::int32_t>(launch, table), table.rows, table.columns, group.page_tokens,
          group.planes.front().rows};
}

KvPages KvPages::declare(Launch& launch, const CacheGroup& group, AccessMode mode) {
  for (const Matrix& plane : group.planes) launch.declare(plane.buffer, mode);
  return {BlockTable::declare(launch, group), group.shape, group.planes.front().stride,
          launch.reads<void*>(group.plane_addresses),
          launch.declare<std::int32_t>(group.lost_rows, mode)};
}

}  // namespace draftgraph::kernels
