#include "support/scalars.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "support/sanitized_ranges.hpp"

namespace draftgraph::kernels {
namespace {

struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    bits = std::isnan(value) ? 0x7fff : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <typename Action>
void with_element(DType dtype, const Action& action) {
  switch (dtype) {
    case DType::BF16:
      return action(BFloat16{});
    case DType::F16:
      return action(_Float16{});
    case DType::F32:
      return action(float{});
    case DType::I32:
      return action(std::int32_t{});
    case DType::I64:
      return action(std::int64_t{});
  }
}

}  // namespace

void load_floats(DType dtype, const void* base, std::ptrdiff_t offset, std::span<float> values) {
  const std::byte* from = static_cast<const std::byte*>(base) + offset * size_of(dtype);
  sanitize_read(from, values.size() * size_of(dtype));
  sanitize_bounds(values.data(), values.size_bytes());
  with_element(dtype, [&](auto element) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, from + i * sizeof(element), sizeof(element));
      values[i] = static_cast<float>(element);
    }
  });
}

std::vector<float> load_floats(DType dtype, const void* base, std::ptrdiff_t offset, int count) {
  std::vector<float> values(count);
  load_floats(dtype, base, offset, values);
  return values;
}

void store_floats(DType dtype, void* base, std::ptrdiff_t offset, std::span<const float> values) {
  std::byte* to = static_cast<std::byte*>(base) + offset * size_of(dtype);
  sanitize_write(to, values.size() * size_of(dtype));
  sanitize_bounds(values.data(), values.size_bytes());
  with_element(dtype, [&](auto element) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      element = static_cast<decltype(element)>(values[i]);
      std::memcpy(to + i * sizeof(element), &element, sizeof(element));
    }
  });
}

float dot(const float* a, const float* b, int count) {
  sanitize_bounds(a, sizeof(float) * count);
  sanitize_bounds(b, sizeof(float) * count);
  float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(float* sums, float scale, const float* values, int count) {
  sanitize_bounds(sums, sizeof(float) * count);
  sanitize_bounds(values, sizeof(float) * count);
  for (int i = 0; i < count; ++i) sums[i] += scale * values[i];
}

}  // namespace draftgraph::kernels
