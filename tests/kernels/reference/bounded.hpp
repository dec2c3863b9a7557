// Double-precision values that carry how far a correct fp32 computation of them may stray.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "draftgraph/matrix.hpp"

namespace draftgraph::test::reference {

// What one fp32 operation may lose. It is a whole ulp, since tensor cores truncate.
inline constexpr double kUlp = FLT_EPSILON;

struct Bounded {
  Bounded(double center = 0, double radius = 0) : value(center), error(radius) {}

  double value;
  double error;
};

using Row = std::vector<Bounded>;
using Rows = std::vector<Row>;

inline Row exactly(const std::vector<double>& values) { return {values.begin(), values.end()}; }
inline Bounded between(double low, double high) { return {(low + high) / 2, (high - low) / 2}; }

// The result of an operation whose inputs' errors come to `error`. It may flush subnormals to zero.
inline Bounded computed(double value, double error, int ulps = 1) {
  return {value, error + ulps * kUlp * (std::abs(value) + error) + FLT_MIN};
}

inline Bounded operator-(Bounded x) { return {-x.value, x.error}; }
inline Bounded operator+(Bounded a, Bounded b) {
  return computed(a.value + b.value, a.error + b.error);
}
inline Bounded operator-(Bounded a, Bounded b) { return a + -b; }
inline Bounded operator*(Bounded a, Bounded b) {
  return computed(a.value * b.value,
                  std::abs(a.value) * b.error + (std::abs(b.value) + b.error) * a.error);
}

inline Bounded reciprocal(Bounded x) {
  const double size = std::abs(x.value);
  return computed(1 / x.value, x.error / (size * (size - x.error)));
}

// CUDA promises two ulps for each of these three.
inline Bounded inverse_root(Bounded x) {
  const double value = 1 / std::sqrt(x.value);
  return computed(value, 1 / std::sqrt(x.value - x.error) - value, 2);
}
inline Bounded tanh(Bounded x) { return computed(std::tanh(x.value), x.error, 2); }
inline Bounded exp(Bounded x) {
  const double value = std::exp(x.value);
  const double shift = x.error + kUlp * std::abs(x.value);  // from the change to base two
  return computed(value, value * shift * (1 + shift), 2);
}

inline Bounded sigmoid(Bounded x) { return reciprocal(1 + exp(-x)); }

// For `count` terms, in any order, whose absolute values add up to `magnitude`. Roundings add up
// as a random walk, not in step (Higham and Mary, 2019), but a short walk can go one way.
inline double summation_error(int count, double magnitude) {
  constexpr int kStepsOneWay = 4;
  return (std::sqrt(count) + kStepsOneWay) * kUlp * magnitude;
}

class Sum {
 public:
  void add(Bounded term) {
    ++count_;
    value_ += term.value;
    magnitude_ += std::abs(term.value);
    error_ += term.error;
  }
  Bounded total() const { return {value_, error_ + summation_error(count_, magnitude_)}; }

 private:
  int count_ = 0;
  double value_ = 0;
  double magnitude_ = 0;
  double error_ = 0;
};

// The gap between a 16-bit type's values around `value`.
inline double spacing(DType dtype, double value) {
  const int exponent = std::ilogb(value);
  return std::ldexp(
      1, dtype == DType::F16 ? std::max(exponent, -14) - 10 : std::max(exponent, -126) - 7);
}

// Rounding keeps order, so it leaves no doubt unless `x` lies close to a tie.
inline Bounded rounded(DType dtype, Bounded x) {
  const auto nearest = [&](double value) {
    const double gap = spacing(dtype, value);
    return std::nearbyint(value / gap) * gap;
  };
  return between(nearest(x.value - x.error), nearest(x.value + x.error));
}

}  // namespace draftgraph::test::reference
