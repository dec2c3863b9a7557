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

Matrix WeightLoader::stack(const std::vector<WeightPart>& parts, MemoryKind kind) const {
  std::vector<SourceRow> rows;
  for (const WeightPart& part : parts) {
    for (int row = 0; row < part.rows.count; ++row) rows.push_back({&part, row});
  }
  return gather(rows, kind);
}

Matrix WeightLoader::interleave(const WeightPart& even, const WeightPart& odd,
                                MemoryKind kind) const {
  std::vector<SourceRow> rows;
  for (int row = 0; row < even.rows.count; ++row)
    rows.insert(rows.end(), {{&even, row}, {&odd, row}});
  return gather(rows, kind);
}

Matrix WeightLoader::gather(const std::vector<SourceRow>& rows, MemoryKind kind) const {
  const int columns = rows.front().part->columns.count;
  Matrix matrix{
      {}, dtype_, static_cast<int>(rows.size()), columns, kernels::ceil_div(columns, 8) * 8};
  const std::size_t bytes = size_of(dtype_) * matrix.stride * rows.size();
  matrix.buffer = kind == MemoryKind::Device
                      ? space_.allocate(bytes, Purpose::Weights, Contents::Constant)
                      : Buffer::allocate(rank_.driver(), rank_.device(), bytes, kind);
  copier_.fill(matrix, rows);
  return matrix;
}

Buffer WeightLoader::upload(const std::vector<float>& values) const {
  const auto bytes = std::as_bytes(std::span(values));
  Buffer buffer = space_.allocate(bytes.size(), Purpose::Weights, Contents::Constant);
  rank_.upload(buffer, bytes);
  return buffer;
}

bool WeightLoader::same_rows(const std::string& first, const std::string& second, int rows,
                             int columns, Range kept) const {
  const HostTensor a = checkpoint_.tensor(first, {rows, columns});
  const HostTensor b = checkpoint_.tensor(second, {rows, columns});
  const std::size_t row_bytes = size_of(a.dtype) * columns;
  const std::size_t offset = row_bytes * kept.first;
  if (!rank_.device_info().holds_data)
    kept.count = 1;  // a plan need not be sure, but must be quick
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
  return {upload(gain), peak, epsilon};
}

}  // namespace draftgraph
