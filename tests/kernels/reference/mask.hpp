// Masks restated for one pair of a row and a key at a time.
#pragma once

#include <bit>
#include <cstdlib>
#include <span>

#include "rows/mask.hpp"

namespace draftgraph::test::reference {

// `tree` has the Ancestors of each row of the run, or is empty for a chain.
inline int position_of(const Span& run, std::span<const kernels::Ancestors> tree, int index) {
  if (tree.empty() || index < run.start) return index;
  return run.start + std::popcount(tree[index - run.start]) - 1;
}

inline bool sees(const kernels::Mask& mask, const kernels::Row& row,
                 std::span<const kernels::Ancestors> tree, int key) {
  const Span& run = row.run;
  const int own = run.start + row.offset;
  if (run.slot < 0 || key < mask.first_key || key >= run.start + run.count) return false;
  if (mask.is_causal && key > own) return false;
  if (!tree.empty() && key >= run.start && (tree[row.offset] >> (key - run.start)) % 2 == 0)
    return false;
  const int distance = std::abs(position_of(run, tree, own) - position_of(run, tree, key));
  return mask.window == 0 || distance < mask.window;
}

}  // namespace draftgraph::test::reference
