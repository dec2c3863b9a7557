#include "cache/page_layout.hpp"

#include <algorithm>

#include "common/limits.hpp"

namespace draftgraph {

PageLayout::PageLayout(std::vector<CachedLayer> layers, int page_tokens)
    : layers_(std::move(layers)), page_tokens_(page_tokens) {
  expect_within("page_tokens", page_tokens, 1, kMaxPageTokens);
  std::int64_t elements = 0;
  for (const CachedLayer& layer : layers_)
    elements += std::int64_t{2} * page_tokens * layer.shape.token_elements();
  expect_within<std::int64_t>("the number of values in a page", elements, 1, 1 << 30);
  elements_ = static_cast<int>(elements);
}

kernels::CacheSpec PageLayout::group_layers() const {
  kernels::CacheSpec cache;
  std::vector<CachedLayer> kinds;
  for (const CachedLayer& layer : layers_) {
    const auto group = static_cast<int>(std::ranges::find(kinds, layer) - kinds.begin());
    if (group == std::ssize(kinds)) {
      kinds.push_back(layer);
      cache.groups.push_back({layer.shape, layer.window, page_tokens_});
    }
    cache.places.push_back({group, cache.groups[group].layers()});
    cache.groups[group].planes.resize(cache.groups[group].planes.size() + 2);
  }
  return cache;
}

void PageLayout::place_planes(std::span<const Matrix> pools, kernels::CacheSpec& cache) const {
  const int planes = 2 * static_cast<int>(layers_.size());
  const int planes_each = planes / static_cast<int>(pools.size());
  for (int plane = 0, column = 0; plane < planes; ++plane) {
    if (plane % planes_each == 0) column = 0;
    const int elements = plane_elements(plane / 2);
    const auto [group, index] = cache.places[plane / 2];
    cache.groups[group].planes[2 * index + plane % 2] =
        pools[plane / planes_each].slice_columns(column, elements);
    column += elements;
  }
}

}  // namespace draftgraph
