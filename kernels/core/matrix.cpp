#include "draftgraph/matrix.hpp"

#include "core/portable.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {
namespace {

int aligned_stride(int columns) { return kernels::ceil_div(columns, 8) * 8; }

std::size_t padded_bytes(DType dtype, int rows, int columns) {
  return size_of(dtype) * rows * aligned_stride(columns);
}

Matrix window(const Matrix& whole, int first_row, int rows, int first_column, int columns) {
  if (whole.empty() || rows == 0 || columns == 0) return {.dtype = whole.dtype};
  if (first_row < 0 || rows < 0 || first_row + rows > whole.rows || first_column < 0 ||
      columns < 0 || first_column + columns > whole.columns) {
    fail(ErrorCode::Misuse, "a ", rows, " x ", columns, " window at (", first_row, ", ",
         first_column, ") does not fit in a ", whole.rows, " x ", whole.columns, " matrix");
  }
  const std::size_t element = size_of(whole.dtype);
  const std::size_t row_bytes = element * whole.stride;
  return {whole.buffer.slice(row_bytes * first_row + element * first_column,
                             row_bytes * (rows - 1) + element * columns),
          whole.dtype, rows, columns, whole.stride};
}

}  // namespace

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::BF16:
      return "bf16";
    case DType::F16:
      return "fp16";
    case DType::F32:
      return "fp32";
    case DType::I32:
      return "int32";
    case DType::I64:
      return "int64";
  }
  return "an unknown type";
}

void refuse_dtype(std::string_view what, DType dtype) {
  fail(ErrorCode::InvalidInput, what, " cannot be of ", name_of(dtype), " (DType ",
       static_cast<int>(dtype), ")");
}

Matrix Matrix::allocate(Rank& rank, DType dtype, int rows, int columns, MemoryKind kind) {
  return {rank.allocate(padded_bytes(dtype, rows, columns), kind), dtype, rows, columns,
          aligned_stride(columns)};
}

Matrix Matrix::scratch(Recorder& recorder, DType dtype, int rows, int columns) {
  return {recorder.scratch(padded_bytes(dtype, rows, columns)), dtype, rows, columns,
          aligned_stride(columns)};
}

Matrix Matrix::slice_rows(int first, int count) const {
  return window(*this, first, count, 0, columns);
}

Matrix Matrix::slice_columns(int first, int count) const {
  return window(*this, 0, rows, first, count);
}

}  // namespace draftgraph
