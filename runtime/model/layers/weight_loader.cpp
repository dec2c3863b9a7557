#include "model/layers/weight_loader.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

HostTensor WeightLoader::read(const std::string& name,
                              const std::vector<std::int64_t>& shape) const {
  return audit_.read(checkpoint_, name, shape);
}

void WeightLoader::refuse_bias(const std::string& weight_name) const {
  const std::string bias = weight_name.substr(0, weight_name.rfind('.')) + ".bias";
  if (!checkpoint_.has_tensor(bias)) return;
  fail(ErrorCode::InvalidInput, checkpoint_.name(), ": tensor '", bias,
       "' is a bias, which its config.json does not call for");
}

WeightPart WeightLoader::rows_of(const std::string& name, int rows, int columns, Range kept) const {
  refuse_bias(name);
  return {read(name, {rows, columns}), columns, kept, {0, columns}};
}

WeightPart WeightLoader::columns_of(const std::string& name, int rows, int columns,
                                    Range kept) const {
  WeightPart part = rows_of(name, rows, columns, {0, rows});
  part.columns = kept;
  return part;
}

Matrix WeightLoader::pick(const WeightPart& part, const std::vector<int>& rows) const {
  std::vector<SourceRow> picked(rows.size());
  std::ranges::transform(rows, picked.begin(), [&](int row) { return SourceRow{&part, row}; });
  return gather(picked, MemoryKind::Device);
}

Matrix WeightLoader::stack(const std::vector<WeightPart>& parts, MemoryKind kind) const {
  std::vector<SourceRow> rows;
  for (const WeightPart& part : parts) {
    for (int row = 0; row < part.rows.count; ++row)
      rows.push_back({&part, stored_channel(row, part.paired_head_size)});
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

Buffer WeightLoader::upload_bytes(std::span<const std::byte> bytes) const {
  if (bytes.empty()) return {};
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
  const HostTensor tensor = read(name, shape);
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
