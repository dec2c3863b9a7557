#include "model/weight_loader.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "draftgraph/error.hpp"
#include "support/scalars.hpp"

namespace draftgraph {

// For layers with no bias. One that is stored anyway means that the config is another model's.
HostTensor WeightLoader::unbiased(const std::string& name, int rows, int columns) const {
  const std::string bias = name.substr(0, name.rfind('.')) + ".bias";
  if (checkpoint_.has_tensor(bias)) {
    fail(ErrorCode::InvalidInput, checkpoint_.name(), ": tensor '", bias,
         "' is a bias, which is not supported");
  }
  return checkpoint_.tensor(name, {rows, columns});
}

WeightPart WeightLoader::rows_of(const std::string& name, int rows, int columns, Range kept) const {
  return {unbiased(name, rows, columns), columns, kept, {0, columns}};
}

WeightPart WeightLoader::columns_of(const std::string& name, int rows, int columns,
                                    Range kept) const {
  return {unbiased(name, rows, columns), columns, {0, rows}, kept};
}

Matrix WeightLoader::stack(const std::vector<WeightPart>& parts) const {
  std::vector<SourceRow> rows;
  for (const WeightPart& part : parts) {
    for (int row = 0; row < part.rows.count; ++row) rows.push_back({&part, row});
  }
  return upload(rows);
}

Matrix WeightLoader::interleave(const WeightPart& even, const WeightPart& odd) const {
  std::vector<SourceRow> rows;
  for (int row = 0; row < even.rows.count; ++row)
    rows.insert(rows.end(), {{&even, row}, {&odd, row}});
  return upload(rows);
}

Matrix WeightLoader::upload(const std::vector<SourceRow>& rows) const {
  constexpr std::size_t kStagingBytes = std::size_t{8} << 20;
  const int columns = rows.front().part->columns.count;
  Matrix matrix = Matrix::allocate(rank_, dtype_, static_cast<int>(rows.size()), columns);
  const std::size_t row_bytes = size_of(dtype_) * matrix.stride;
  const std::size_t rows_at_once =
      std::clamp<std::size_t>(kStagingBytes / row_bytes, 1, rows.size());
  std::vector<std::byte> staging(rows_at_once * row_bytes);
  std::vector<float> converted(columns);
  for (std::size_t first = 0; first < rows.size(); first += rows_at_once) {
    const std::size_t count = std::min(rows_at_once, rows.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      const auto& [part, row] = rows[first + i];
      const HostTensor& tensor = part->tensor;
      const std::ptrdiff_t offset =
          std::ptrdiff_t{part->rows.first + row} * part->stored_columns + part->columns.first;
      std::byte* to = &staging[i * row_bytes];
      if (tensor.dtype == dtype_) {
        std::memcpy(to, tensor.data.get() + offset * size_of(dtype_), columns * size_of(dtype_));
      } else {
        kernels::load_floats(tensor.dtype, tensor.data.get(), offset, converted);
        kernels::store_floats(dtype_, to, 0, converted);
      }
    }
    rank_.upload(matrix.buffer.slice(first * row_bytes, count * row_bytes),
                 std::span(staging).first(count * row_bytes));
  }
  return matrix;
}

bool WeightLoader::same_rows(const std::string& first, const std::string& second, int rows,
                             int columns, Range kept) const {
  const HostTensor a = checkpoint_.tensor(first, {rows, columns});
  const HostTensor b = checkpoint_.tensor(second, {rows, columns});
  const std::size_t row_bytes = size_of(a.dtype) * columns;
  const std::size_t offset = row_bytes * kept.first;
  return a.dtype == b.dtype &&
         std::memcmp(a.data.get() + offset, b.data.get() + offset, row_bytes * kept.count) == 0;
}

std::vector<float> WeightLoader::floats(const std::string& name,
                                        const std::vector<std::int64_t>& shape) const {
  const HostTensor tensor = checkpoint_.tensor(name, shape);
  const std::int64_t count =
      std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  return kernels::load_floats(tensor.dtype, tensor.data.get(), 0, static_cast<int>(count));
}

kernels::NormWeights WeightLoader::norm(const std::string& name, int size, float epsilon) const {
  std::vector<float> gain = floats(name, {size});
  float largest = 0;
  for (const float value : gain) largest = std::max(largest, std::abs(value));
  // A power of two, so that dividing by it loses nothing.
  const float peak = largest > 0 ? std::exp2(std::ceil(std::log2(largest))) : 1;
  for (float& value : gain) value /= peak;
  return {rank_.allocate_copy(gain), peak, epsilon};
}

}  // namespace draftgraph
