#pragma once

#include "kernels/reference/host_matrix.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::test::reference {

// A row for each token's K heads, and one for its V heads.
inline Matrix pool_of(const kernels::PagedKv& kv, DType dtype) {
  const int width = kv.shape.heads * kv.shape.head_size;
  return {kv.pool, dtype, static_cast<int>(kv.pool.size() / size_of(dtype) / width), width, width};
}

// Finds rows of pool_of().
struct BlockTables {
  int key_row(int slot, int position, int layer) const {
    const auto block = static_cast<int>(tables.at(slot, position / kernels::kPageTokens));
    return (block * layers + layer) * 2 * kernels::kPageTokens + position % kernels::kPageTokens;
  }
  int value_row(int slot, int position, int layer) const {
    return key_row(slot, position, layer) + kernels::kPageTokens;
  }

  HostMatrix tables;
  int layers = 0;
};

}  // namespace draftgraph::test::reference
