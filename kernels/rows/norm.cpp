#include "rows/norm.hpp"

#include <numeric>

namespace draftgraph::kernels {
namespace {

void normalise_on_cpu(const RowNorm& norm) {
  for (int row = 0; row < norm.rows; ++row) {
    std::vector<float> values(norm.sums.row(row), norm.sums.row(row) + norm.columns);
    if (norm.shift != nullptr) {
      const auto mean =
          static_cast<float>(std::reduce(values.begin(), values.end(), 0.0) / norm.columns);
      for (float& value : values) value -= mean;
    }
    const float scale = norm.scale_for(dot(values.data(), values.data(), norm.columns));
    for (int i = 0; i < norm.columns; ++i) norm.finish(row, i, values[i] * scale);
  }
}

}  // namespace

void normalise(Recorder& recorder, const Matrix& sums, const NormWeights& weights,
               const Matrix& out) {
  Launch launch{.name = "norm", .variant = "norm"};
  const RowNorm norm{reads<float>(launch, sums),
                     sums.rows,
                     sums.columns,
                     launch.reads<float>(weights.gain),
                     launch.reads<float>(weights.shift),
                     weights.peak,
                     weights.epsilon,
                     Elements::declare(launch, out, AccessMode::Write)};
  if constexpr (kHasCuda) launch.gpu = normalise_on_gpu(recorder.rank(), norm);
  launch.cpu = {Compute{[norm] { normalise_on_cpu(norm); }}};
  recorder.launch(launch);
}

}  // namespace draftgraph::kernels
