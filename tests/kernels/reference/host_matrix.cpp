#include "kernels/reference/host_matrix.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "draftgraph/rank.hpp"

namespace draftgraph::test::reference {
namespace {

float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

// Infinities become NaN too.
float from_fp16(std::uint16_t bits) {
  const auto moved = std::bit_cast<float>((bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13);
  return (bits & 0x7c00) == 0x7c00 ? NAN : moved * 0x1p112F;  // the exponents' biases differ
}

template <typename Stored, typename Decode = std::identity>
void decode_all(const std::byte* from, std::span<double> values, const Decode& decode = {}) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored stored{};
    std::memcpy(&stored, from + i * sizeof(stored), sizeof(stored));
    values[i] = static_cast<double>(decode(stored));
  }
}

}  // namespace

HostMatrix::HostMatrix(Rank& rank, const Matrix& matrix)
    : dtype(matrix.dtype),
      rows(matrix.rows),
      columns(matrix.columns),
      stride_(matrix.stride),
      size_(matrix.buffer.size()),
      bytes_(std::make_unique_for_overwrite<std::byte[]>(size_)) {
  rank.download({bytes_.get(), size_}, matrix.buffer);
}

const std::byte* HostMatrix::address(int row, int column) const {
  return bytes_.get() + (std::ptrdiff_t{row} * stride_ + column) * size_of(dtype);
}

void HostMatrix::read(int row, int first_column, std::span<double> values) const {
  const std::byte* from = address(row, first_column);
  switch (dtype) {
    case DType::BF16:
      return decode_all<std::uint16_t>(from, values, [](auto bits) { return from_bf16(bits); });
    case DType::F16:
      return decode_all<std::uint16_t>(from, values, [](auto bits) { return from_fp16(bits); });
    case DType::F32:
      return decode_all<float>(from, values);
    case DType::I32:
      return decode_all<std::int32_t>(from, values);
    case DType::I64:
      return decode_all<std::int64_t>(from, values);
  }
}

std::vector<double> HostMatrix::row(int row) const {
  std::vector<double> values(columns);
  read(row, 0, values);
  return values;
}

double HostMatrix::at(int row, int column) const {
  double value = 0;
  read(row, column, {&value, 1});
  return value;
}

bool HostMatrix::has_same_row(const HostMatrix& other, int row) const {
  return std::memcmp(address(row, 0), other.address(row, 0), columns * size_of(dtype)) == 0;
}

}  // namespace draftgraph::test::reference
