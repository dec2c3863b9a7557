// Products and norms, of which several ops are made.
#pragma once

#include "gemm/product.hpp"
#include "kernels/reference/dense.hpp"
#include "kernels/reference/reference.hpp"

namespace draftgraph::test::reference {

Dense<double> dense_rows(const HostMatrix& matrix, int first, int count);

// input x weight^T.
Rows multiply(const Dense<double>& input, const HostMatrix& weight);
template <typename Weight>
Bounded dot(const Row& input, const std::vector<Weight>& weights) {
  Sum sum;
  for (std::size_t i = 0; i < input.size(); ++i) sum.add(input[i] * weights.at(i));
  return sum.total();
}

Bounded sum_of_squares(std::span<const Bounded> values);
// The factor of an RMSNorm.
Bounded inverse_rms(Bounded squares, int width, float epsilon);

// The values that Activations stand for, once their norm is complete.
Rows normed_values(const Reference& reference, const kernels::Activations& input);
// This rank's sums, after the input's norm and before the bias.
Rows sums_of(const Reference& reference, const kernels::Product& product);

}  // namespace draftgraph::test::reference
