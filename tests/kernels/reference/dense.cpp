#include "kernels/reference/dense.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

namespace draftgraph::test::reference {

template <typename T>
Dense<T> times_transposed(const Dense<T>& a, const Dense<T>& b) {
  using Plain = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto view = [](const Dense<T>& matrix) {
    return Eigen::Map<const Plain>(matrix.values.data(), matrix.rows, matrix.columns);
  };
  Dense<T> out(a.rows, b.rows);
  Eigen::Map<Plain>(out.values.data(), out.rows, out.columns).noalias() +=
      view(a) * view(b).transpose();
  return out;
}
template Dense<double> times_transposed(const Dense<double>&, const Dense<double>&);
template Dense<float> times_transposed(const Dense<float>&, const Dense<float>&);

Dense<float> magnitudes(const Dense<double>& matrix) {
  Dense<float> out(matrix.rows, matrix.columns);
  std::ranges::transform(matrix.values, out.values.begin(),
                         [](double value) { return static_cast<float>(std::abs(value)); });
  return out;
}

Dense<float> squares(Dense<float> matrix) {
  for (float& value : matrix.values) value *= value;
  return matrix;
}

void in_parallel(int count, double multiplications, const std::function<void(int)>& task) {
  constexpr double kWorthAThread = 2e8;
  const int threads = std::min({count, static_cast<int>(multiplications / kWorthAThread),
                                static_cast<int>(std::thread::hardware_concurrency())});
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int index = next++; index < count; index = next++) task(index);
  };
  std::vector<std::jthread> helpers;
  for (int i = 1; i < threads; ++i) helpers.emplace_back(work);
  work();
}

}  // namespace draftgraph::test::reference
