// A large batch runs in slices, since every row has a vocabulary's worth of fp32 logits.
#pragma once

#include <algorithm>
#include <vector>

namespace draftgraph {

// Requests that make about 1,024 rows. A pass of that size is bound by arithmetic and not by
// reading the weights, so two of them take no longer than one of twice the size.
constexpr int most_in_slice(int rows_each) { return std::max(64, 1024 / rows_each); }

// For a caller who may bring any batch, so that every size of slice has to be primed. It has
// half as many again, or the request that makes two slices of one would add over a tenth to a
// draft.
constexpr int most_in_primed_slice(int rows_each) { return std::clamp(1536 / rows_each, 64, 256); }

struct Slice {
  int first = 0;
  int count = 0;
};

// As few and as equal as can be, the largest first.
inline std::vector<Slice> cut_into_slices(int total, int most_each) {
  std::vector<Slice> slices;
  for (int first = 0, left = (total + most_each - 1) / most_each; left > 0; --left) {
    slices.push_back({first, (total - first + left - 1) / left});
    first += slices.back().count;
  }
  return slices;
}

}  // namespace draftgraph
