#include "core/scalars.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/sanitized_ranges.hpp"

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
  refuse_dtype("a value", dtype);
}

// Most of the CPU model's time goes into these loops, so they are also built for AVX2 and F16C, and
// the loader picks. Both builds give the same bits.
#if defined(__x86_64__) && !defined(__clang__)  // which cannot clone a template
#define DRAFTGRAPH_INNER_LOOP [[gnu::target_clones("arch=x86-64-v3", "default")]]
#else
#define DRAFTGRAPH_INNER_LOOP
#endif

template <typename Element>
DRAFTGRAPH_INNER_LOOP void widen(const std::byte* from, std::span<float> values) noexcept {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Element element;
    std::memcpy(&element, from + i * sizeof(element), sizeof(element));
    values[i] = static_cast<float>(element);
  }
}

template <typename Element>
DRAFTGRAPH_INNER_LOOP void narrow(std::byte* to, std::span<const float> values) noexcept {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto element = static_cast<Element>(values[i]);
    std::memcpy(to + i * sizeof(element), &element, sizeof(element));
  }
}

// The lanes fix the order of the sum, whatever the width of the processor's vectors.
DRAFTGRAPH_INNER_LOOP float sum_products(const float* a, const float* b, int count) noexcept {
  using Lanes [[gnu::vector_size(16)]] = float;
  constexpr int kWidth = sizeof(Lanes) / sizeof(float);
  Lanes sums[4]{};
  int i = 0;
  while (i + 4 * kWidth <= count) {
    for (Lanes& sum : sums) {
      Lanes x;
      Lanes y;
      std::memcpy(&x, a + i, sizeof(x));
      std::memcpy(&y, b + i, sizeof(y));
      sum += x * y;
      i += kWidth;
    }
  }
  const Lanes all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float total = (all[0] + all[1]) + (all[2] + all[3]);
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

}  // namespace

void load_floats(DType dtype, const void* base, std::ptrdiff_t offset, std::span<float> values) {
  const std::byte* from = static_cast<const std::byte*>(base) + offset * size_of(dtype);
  sanitize_read(from, values.size() * size_of(dtype));
  sanitize_bounds(values.data(), values.size_bytes());
  with_element(dtype, [&](auto element) { widen<decltype(element)>(from, values); });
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
  with_element(dtype, [&](auto element) { narrow<decltype(element)>(to, values); });
}

float dot(const float* a, const float* b, int count) {
  sanitize_bounds(a, sizeof(float) * count);
  sanitize_bounds(b, sizeof(float) * count);
  return sum_products(a, b, count);
}

void add_scaled(float* sums, float scale, const float* values, int count) {
  sanitize_bounds(sums, sizeof(float) * count);
  sanitize_bounds(values, sizeof(float) * count);
  for (int i = 0; i < count; ++i) sums[i] += scale * values[i];
}

}  // namespace draftgraph::kernels
