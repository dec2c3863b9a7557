#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "draftgraph/buffer.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

class Rank;
class Recorder;

enum class DType : std::uint8_t { BF16, F16, F32, I32, I64 };

// Throws InvalidInput for a type that `what` does not handle.
[[noreturn]] DRAFTGRAPH_API void refuse_dtype(std::string_view what, DType dtype);

constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::BF16:
    case DType::F16:
      return 2;
    case DType::F32:
    case DType::I32:
      return 4;
    case DType::I64:
      return 8;
  }
  refuse_dtype("a matrix", dtype);
}

constexpr bool is_float(DType dtype) {
  return dtype == DType::BF16 || dtype == DType::F16 || dtype == DType::F32;
}

DRAFTGRAPH_API std::string_view name_of(DType dtype);

// A row-major view of device memory. A default one is empty, and stands for "none".
struct DRAFTGRAPH_API Matrix {
  Buffer buffer;
  DType dtype = DType::F32;
  int rows = 0;
  int columns = 0;
  int stride = 0;  // elements from one row to the next

  // Both start every row on a 16-byte boundary, which the inputs of a product need.
  static Matrix allocate(Rank& rank, DType dtype, int rows, int columns,
                         MemoryKind kind = MemoryKind::Device);
  static Matrix scratch(Recorder& recorder, DType dtype, int rows, int columns);

  bool empty() const noexcept { return rows == 0 || columns == 0; }
  // Slices of an empty matrix are empty.
  Matrix slice_rows(int first, int count) const;
  Matrix slice_columns(int first, int count) const;
};

}  // namespace draftgraph
