#pragma once

#include "draftgraph/matrix.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

// With no gaps between rows, because a server's collectives send a view as one run of bytes.
inline Matrix dense_output(Rank& rank, DType dtype, int rows, int columns) {
  return {rank.allocate(size_of(dtype) * rows * columns), dtype, rows, columns, columns};
}

}  // namespace draftgraph
