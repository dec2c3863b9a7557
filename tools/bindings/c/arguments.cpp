#include "bindings/c/arguments.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::c {
namespace {

static_assert(DG_BF16 == static_cast<int>(DType::BF16) && DG_I64 == static_cast<int>(DType::I64));

constexpr std::size_t kLargestStruct = 4096;

std::size_t size_field_of(std::string_view name, const void* theirs) {
  const std::size_t size = *static_cast<const std::size_t*>(theirs);
  if (size > sizeof size && size <= kLargestStruct && size % sizeof size == 0) return size;
  fail(ErrorCode::InvalidInput, name, "'s size is ", size, "; set it to the struct's sizeof");
}

}  // namespace

void read_sized(std::string_view name, const void* theirs, void* ours, std::size_t our_size) {
  const std::span bytes(static_cast<const char*>(theirs), size_field_of(name, theirs));
  const std::size_t known = std::min(bytes.size(), our_size);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    fail(ErrorCode::InvalidInput, name,
         " sets a field that only a later release of the library has");
  }
  std::memcpy(ours, theirs, known);
}

void write_sized(std::string_view name, void* theirs, const void* ours, std::size_t our_size) {
  const std::size_t size = size_field_of(name, theirs);
  std::memset(theirs, 0, size);
  std::memcpy(theirs, ours, std::min(size, our_size));
  std::memcpy(theirs, &size, sizeof size);
}

int as_int(std::string_view name, std::int64_t value) {
  if (std::in_range<int>(value)) return static_cast<int>(value);
  fail(ErrorCode::InvalidInput, name, " is ", value, ", which does not fit 32 bits");
}

DType as_dtype(std::string_view name, std::int32_t dtype) {
  if (dtype >= DG_BF16 && dtype <= DG_I64) return static_cast<DType>(dtype);
  fail(ErrorCode::InvalidInput, name, " has dtype ", dtype, ", which is none of its constants");
}

Matrix as_matrix(std::string_view name, const dg_matrix& matrix) {
  const auto& [data, device, given_dtype, rows, columns, given_stride] = matrix;
  if (data == nullptr && rows == 0 && columns == 0) return {};
  if (data == nullptr) fail(ErrorCode::InvalidInput, name, " has null data");
  if (rows < 1 || columns < 1) {
    fail(ErrorCode::InvalidInput, name, " has shape [", rows, ", ", columns, "], so it is empty");
  }
  if (given_stride < 0 || !std::in_range<int>(given_stride)) {
    fail(ErrorCode::InvalidInput, name, " has a row stride of ", given_stride,
         ", which is negative or too large");
  }
  const DType dtype = as_dtype(name, given_dtype);
  const int stride = given_stride == 0 ? columns : static_cast<int>(given_stride);
  const std::size_t bytes = size_of(dtype) * (std::size_t{1} * stride * (rows - 1) + columns);
  return {Buffer::borrow(data, bytes, device), dtype, rows, columns, stride};
}

dg_matrix view_of(const Matrix& matrix) {
  if (matrix.empty()) return {};
  return {matrix.buffer.data(), matrix.buffer.device(), static_cast<std::int32_t>(matrix.dtype),
          matrix.rows,          matrix.columns,         matrix.stride};
}

}  // namespace draftgraph::c
