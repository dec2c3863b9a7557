#pragma once

#include "kernels/reference/host_matrix.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::test::reference {

// One of the planes that Rig::paged_kv() made, with a row for each token's heads.
inline Matrix tokens_of(const kernels::CacheGroup& kv, int plane) {
  const Matrix& pages = kv.planes[plane];
  const int width = kv.shape.heads * kv.shape.head_size;
  return {pages.buffer, pages.dtype, (pages.rows - 1) * (pages.stride / width) + kv.page_tokens,
          width, width};
}

// Finds rows of tokens_of().
class BlockTables {
 public:
  BlockTables(HostMatrix tables, const kernels::CacheGroup& kv)
      : tables_(std::move(tables)),
        page_tokens_(kv.page_tokens),
        page_rows_(kv.planes.front().stride / (kv.shape.heads * kv.shape.head_size)) {}

  int row(int slot, int index) const {
    return static_cast<int>(tables_.at(slot, index / page_tokens_)) * page_rows_ +
           index % page_tokens_;
  }

 private:
  HostMatrix tables_;
  int page_tokens_;
  int page_rows_;
};

}  // namespace draftgraph::test::reference
