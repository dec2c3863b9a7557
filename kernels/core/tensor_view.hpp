#pragma once

#include <cstdint>

namespace draftgraph::kernels {

// 16-bit values that a kernel loads in boxes: a matrix, or pages of K with their pages of V.
struct TensorView {
  const void* data;  // null for none
  int rows;          // of the matrix, or of a page
  int row_stride;
  int width;
  int box_rows;

  // A box of pages has `box_rows` rows of K, then those of V, and so on for each 64 columns.
  int pages;  // zero for a matrix
  int page_stride;
  int box_columns;
  std::int64_t keys_to_values;
};

}  // namespace draftgraph::kernels
