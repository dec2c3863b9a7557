// Matrix products, kept apart so that only one file compiles Eigen.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace draftgraph::test::reference {

// Row-major. Values are doubles; floats are good enough for their bounds, and twice as fast.
template <typename T>
struct Dense {
  Dense(int height, int width)
      : rows(height), columns(width), values(static_cast<std::size_t>(height) * width) {}

  std::span<T> operator[](int row) {
    return {values.data() + std::ptrdiff_t{row} * columns, static_cast<std::size_t>(columns)};
  }

  int rows;
  int columns;
  std::vector<T> values;
};

// a x b^T.
template <typename T>
Dense<T> times_transposed(const Dense<T>& a, const Dense<T>& b);

Dense<float> magnitudes(const Dense<double>& matrix);
Dense<float> squares(Dense<float> matrix);

// Calls task(0) to task(count - 1), on as many threads as all their `multiplications` are worth.
void in_parallel(int count, double multiplications, const std::function<void(int)>& task);

}  // namespace draftgraph::test::reference
