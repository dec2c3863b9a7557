#pragma once

#include <random>
#include <vector>

#include "rows/row_plan.hpp"

namespace draftgraph::test {

// Half of the rows continue the one before, so that some paths are deep.
inline std::vector<kernels::Ancestors> random_tree(int rows, std::mt19937& random) {
  std::vector<kernels::Ancestors> tree;
  for (int row = 0; row < rows; ++row) {
    const kernels::Ancestors parent =
        row == 0 ? 0 : tree[random() % 2 == 0 ? row - 1 : random() % row];
    tree.push_back(parent | kernels::Ancestors{1} << row);
  }
  return tree;
}

}  // namespace draftgraph::test
