#include "model/layers/linear.hpp"

#include "rows/elementwise.hpp"

namespace draftgraph {
namespace {

std::vector<float> read_bias(const WeightLoader& loader, const Modules& modules) {
  std::vector<float> bias;
  for (const auto& [name, outputs, rows, paired_head_size] : modules.each) {
    if (!modules.has_bias) {
      loader.refuse_bias(name + ".weight");
      continue;
    }
    const std::vector<float> all = loader.floats(name + ".bias", {outputs});
    for (int row = 0; row < rows.count; ++row)
      bias.push_back(all[rows.first + stored_channel(row, paired_head_size)]);
  }
  if (!modules.interleaves) return bias;
  std::vector<float> mixed(bias.size());
  for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] = bias[i / 2 + i % 2 * bias.size() / 2];
  return mixed;
}

}  // namespace

kernels::Product Linear::on(kernels::Pipeline& pipeline, const std::string& name,
                            const kernels::Activations& input, const kernels::RowPlan& rows) const {
  if (!covariance.empty()) {
    pipeline.flush();
    kernels::add_to_covariance(pipeline.recorder(), input, rows, covariance);
  }
  return {name, input, weight, bias};
}

Linear load_linear(const WeightLoader& loader, const DecoderConfig& config, const Modules& modules,
                   MemoryKind kind) {
  Linear linear;
  if (const int rank = modules.key.empty() ? 0 : config.factoring.rank_of(modules.key)) {
    const Modules::One& first = modules.each.front();
    const int count = static_cast<int>(modules.each.size());
    Matrix left = loader.stack({loader.rows_of(modules.key + ".left", first.outputs * count, rank,
                                               first.rows.times(count))},
                               kind);
    linear.weight = kernels::Weight::factors(
        std::move(left), loader.stack({loader.columns_of(modules.key + ".right", rank,
                                                         modules.inputs, modules.columns)},
                                      kind));
  } else {
    std::vector<WeightPart> parts;
    std::vector<std::string> names;
    for (const auto& [name, outputs, rows, paired_head_size] : modules.each) {
      names.push_back(name + ".weight");
      parts.push_back(config.names.is_transposed
                          ? WeightPart{loader.read(names.back(), {modules.inputs, outputs}),
                                       outputs, rows, modules.columns, true}
                          : WeightPart{loader.read(names.back(), {outputs, modules.inputs}),
                                       modules.inputs, rows, modules.columns, false,
                                       paired_head_size});
    }
    linear.weight = modules.interleaves ? loader.interleave(parts[0], parts[1], kind)
                                        : loader.stack(parts, kind);
    if (!modules.key.empty())
      linear.covariance = show_to_watcher(
          loader, {modules.key, linear.weight.values(), linear.weight.outputs(), names});
  }
  linear.bias = loader.upload(read_bias(loader, modules));
  return linear;
}

Matrix show_to_watcher(const WeightLoader& loader, const LoadedMatrix& matrix) {
  const auto* watcher = dynamic_cast<const LinearWatcher*>(&loader.checkpoint());
  return watcher != nullptr ? watcher->watch(matrix) : Matrix{};
}

}  // namespace draftgraph
