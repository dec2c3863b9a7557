#pragma once

#include <algorithm>

#ifdef __CUDACC__
#include <cub/thread/thread_search.cuh>
#endif

#include "core/portable.hpp"

namespace draftgraph::kernels {

// How many of the sorted values are not above `value`. std::upper_bound compiles for a GPU too, but
// there nvcc silently drops its std::advance, and so it gives wrong answers.
template <typename T>
DRAFTGRAPH_PORTABLE int upper_bound(const T* sorted, int count, const T& value) {
#ifdef __CUDA_ARCH__
  return cub::UpperBound(sorted, count, value);
#else
  return static_cast<int>(std::upper_bound(sorted, sorted + count, value) - sorted);
#endif
}

}  // namespace draftgraph::kernels
