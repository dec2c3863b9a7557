// Where each layer's K and V lie in a page.
#pragma once

#include <span>
#include <vector>

#include "rows/cache_spec.hpp"

namespace draftgraph {

// What a layer keeps for each token, and for how long. Layers that agree on both form a group.
struct CachedLayer {
  kernels::KvShape shape;
  int window = 0;

  bool operator==(const CachedLayer&) const = default;
};

class PageLayout {
 public:
  PageLayout(std::vector<CachedLayer> layers, int page_tokens);

  const std::vector<CachedLayer>& layers() const noexcept { return layers_; }
  int page_tokens() const noexcept { return page_tokens_; }
  // Of a layer's K, or of its V.
  int plane_elements(int layer) const {
    return page_tokens_ * layers_[layer].shape.token_elements();
  }
  // Of all layers: each one's K, and then its V.
  int elements() const noexcept { return elements_; }

  // With every group's planes, table and buffers left empty.
  kernels::CacheSpec group_layers() const;
  // `pools` is one matrix for all layers, one for each, or one for each K and each V. A row is a
  // page.
  void place_planes(std::span<const Matrix> pools, kernels::CacheSpec& cache) const;

 private:
  std::vector<CachedLayer> layers_;
  int page_tokens_;
  int elements_ = 0;
};

}  // namespace draftgraph
