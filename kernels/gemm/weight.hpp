// A matrix that products multiply by, [outputs, inputs], in whichever format it is kept.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "draftgraph/matrix.hpp"

namespace draftgraph::kernels {

// Only the products and the loader go by the format. Sharding, offload and the memory plan see
// parts().
class Weight {
 public:
  enum class Format : std::uint8_t {
    Dense,    // in the type of the activations
    Factors,  // values() x right(), both dense
  };

  Weight() = default;
  Weight(Matrix dense) : values_(std::move(dense)) {}  // NOLINT(google-explicit-constructor)
  static Weight factors(Matrix left, Matrix right) {
    Weight weight(std::move(left));
    weight.format_ = Format::Factors;
    weight.right_ = std::move(right);
    return weight;
  }

  Format format() const noexcept { return format_; }
  DType dtype() const noexcept { return values_.dtype; }
  int outputs() const noexcept { return values_.rows; }
  int inputs() const noexcept { return (format_ == Format::Factors ? right_ : values_).columns; }
  const Matrix& values() const noexcept { return values_; }
  const Matrix& right() const noexcept { return right_; }

  // All its memory, under names that start with `name`, for whoever moves it.
  std::map<std::string, Matrix*> parts(const std::string& name) {
    std::map<std::string, Matrix*> all{{name, &values_}};
    if (format_ == Format::Factors) all[name + ".right"] = &right_;
    return all;
  }

 private:
  Format format_ = Format::Dense;
  Matrix values_;
  Matrix right_;
};

}  // namespace draftgraph::kernels
