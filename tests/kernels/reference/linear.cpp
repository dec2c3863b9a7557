#include "kernels/reference/linear.hpp"

namespace draftgraph::test::reference {
namespace {

Rows complete_norm(const Reference& reference, const kernels::Activations& input, Rows rows) {
  const HostMatrix parts = reference.read(input.squares);
  for (int row = 0; row < parts.rows; ++row) {
    Sum all;
    for (const double part : parts.row(row)) all.add(part);
    const Bounded scale =
        input.gain_peak * inverse_rms(all.total(), input.values.columns, input.epsilon);
    for (Bounded& value : rows[row]) value = value * scale;
  }
  return rows;
}

}  // namespace

Dense<double> dense_rows(const HostMatrix& matrix, int first, int count) {
  Dense<double> values(count, matrix.columns);
  for (int row = 0; row < count; ++row) matrix.read(first + row, 0, values[row]);
  return values;
}

Rows multiply(const Dense<double>& input, const HostMatrix& weight) {
  constexpr int kColumnsEach = 128;
  const Dense<float> input_sizes = magnitudes(input);
  const double error_per_size = summation_error(weight.columns, 1);
  Rows out(input.rows, Row(weight.rows));
  const auto multiply_part = [&](int part) {
    const int first = part * kColumnsEach;
    const Dense<double> weights =
        dense_rows(weight, first, std::min(kColumnsEach, weight.rows - first));
    Dense<double> sums = times_transposed(input, weights);
    Dense<float> sizes = times_transposed(input_sizes, magnitudes(weights));
    for (int row = 0; row < sums.rows; ++row) {
      for (int i = 0; i < sums.columns; ++i)
        out[row][first + i] = {sums[row][i], error_per_size * sizes[row][i]};
    }
  };
  in_parallel(kernels::ceil_div(weight.rows, kColumnsEach),
              static_cast<double>(input.values.size()) * weight.rows, multiply_part);
  return out;
}

Bounded sum_of_squares(std::span<const Bounded> values) {
  Sum sum;
  for (const Bounded& value : values) sum.add(value * value);
  return sum.total();
}

Bounded inverse_rms(Bounded squares, int width, float epsilon) {
  return inverse_root(squares * reciprocal(width) + epsilon);
}

Rows normed_values(const Reference& reference, const kernels::Activations& input) {
  const HostMatrix values = reference.read(input.values);
  Rows rows(values.rows);
  for (int row = 0; row < values.rows; ++row) rows[row] = exactly(values.row(row));
  return complete_norm(reference, input, std::move(rows));
}

Rows sums_of(const Reference& reference, const kernels::Product& product) {
  const HostMatrix input = reference.read(product.input.values);
  return complete_norm(
      reference, product.input,
      multiply(dense_rows(input, 0, input.rows), reference.read(product.weight.values())));
}

}  // namespace draftgraph::test::reference
