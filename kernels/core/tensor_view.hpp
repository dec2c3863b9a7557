#pragma once

#include <cstdint>

namespace draftgraph::kernels {

// 16-bit values that a kernel loads in boxes: a matrix, or [pages][rows][heads][width] of K or V.
struct TensorView {
  const void* data;
  int rows;
  int row_stride;
  int width;
  int box_rows;
  int pages;  // zero for a matrix, which needs none of the rest
  int page_stride;
  int heads;  // side by side in a row
};

}  // namespace draftgraph::kernels
