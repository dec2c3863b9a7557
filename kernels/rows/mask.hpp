// Which keys a row attends to. Keys are numbered by their place in the slot, as Row::index() is.
#pragma once

#include <algorithm>

#include "rows/row_plan.hpp"

namespace draftgraph::kernels {

// The keys from `begin` up to `end`, less some of the last 64. Attention knows no other mask.
struct alignas(16) VisibleKeys {
  static constexpr int kBits = 64;

  std::int32_t begin = 0;
  std::int32_t end = 0;
  std::uint64_t hidden = 0;  // bit i is key end - 64 + i

  // Bit i says whether key `first` + i is visible.
  DRAFTGRAPH_PORTABLE std::uint64_t bits_from(int first) const {
    const std::uint64_t in_range = lowest_bits(end - first) & ~lowest_bits(begin - first);
    const int shift = end - kBits - first;
    if (shift >= kBits || shift <= -kBits) return in_range;
    return in_range & ~(shift >= 0 ? hidden << shift : hidden >> -shift);
  }

  DRAFTGRAPH_PORTABLE static std::uint64_t lowest_bits(int count) {
    return count >= kBits ? ~std::uint64_t{0} : (std::uint64_t{1} << std::max(count, 0)) - 1;
  }
};

// A layer's rule. In a tree, a row sees the context and its ancestors, and the mask must be causal.
struct Mask {
  bool is_causal = true;  // or else a row sees its whole run
  int window = 0;         // position i sees j only if |i - j| is below this; 0 is no limit
  int first_key = 0;      // no row sees the keys before it

  bool operator==(const Mask&) const = default;

  DRAFTGRAPH_PORTABLE VisibleKeys of(const Row& row) const {
    if (row.is_padding()) return {};
    const int run_end = row.run.start + row.run.count;
    const int reach = is_causal ? 1 : window > 0 ? window : row.run.count;
    return {std::max(first_key, window > 0 ? row.index() + 1 - window : 0),
            std::min(run_end, row.index() + reach)};
  }

  DRAFTGRAPH_PORTABLE VisibleKeys of(const Row& row, Ancestors ancestors) const {
    if (row.is_padding()) return {};
    // A window goes by positions. Where it starts inside the run, it drops the oldest ancestors.
    const int begin = of({row.run, RowPlaces::depth_of(ancestors)}).begin;
    for (int dropped = row.run.start; dropped < begin; ++dropped) ancestors &= ancestors - 1;
    return {std::min(begin, row.run.start), row.index() + 1,
            ~ancestors << (VisibleKeys::kBits - 1 - row.offset)};
  }
};

}  // namespace draftgraph::kernels
