// Compares an output with the reference, element by element.
#pragma once

#include <map>
#include <string>

#include "kernels/reference/bounded.hpp"
#include "kernels/reference/host_matrix.hpp"

namespace draftgraph::test {

struct Report {
  std::string mismatches;  // a line for each output that has any
  // By output, the largest share of its bound that an element used, its last rounding aside.
  std::map<std::string, double> worst_ratios;

  void merge(const Report& other);
};

// NaN never passes. Where `expected` has an empty row, `found` must have the bits of `before`.
Report compare(const std::string& name, const reference::HostMatrix& found,
               const reference::HostMatrix& before, const reference::Rows& expected);

// `other` says where `wanted` comes from.
Report compare_bits(const std::string& name, const reference::HostMatrix& found,
                    const reference::HostMatrix& wanted, const std::string& other);

}  // namespace draftgraph::test
