#include "pipeline/pipeline.hpp"

#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

constexpr std::size_t kStageArgumentBytes = std::size_t{32} * 1024;

DType dtype_of(const Stage& stage) {
  const auto* product = std::get_if<SkinnyProduct>(&stage);
  return product != nullptr ? product->operands.dtype : std::get<Attention>(stage).dtype;
}

}  // namespace

void Pipeline::add(const Launch& op, const Stage& stage) {
  if (stages_.size() == kMaxStages ||
      (!stages_.empty() && dtype_of(stage) != dtype_of(stages_[0]))) {
    flush();
  }
  pending_.name = stages_.empty()
                      ? op.name
                      : pending_.name.substr(0, pending_.name.find("..")) + ".." + op.name;
  pending_.accesses.insert(pending_.accesses.end(), op.accesses.begin(), op.accesses.end());
  pending_.cpu.insert(pending_.cpu.end(), op.cpu.begin(), op.cpu.end());
  pending_.exchanges.insert(pending_.exchanges.end(), op.exchanges.begin(), op.exchanges.end());
  stages_.push_back(stage);
}

void Pipeline::launch_alone(const Launch& launch) {
  flush();
  recorder_.launch(launch);
}

void Pipeline::flush() {
  if (stages_.empty()) return;
  Launch launch = std::exchange(pending_, {});
  const std::vector<Stage> stages = std::exchange(stages_, {});
  const DType dtype = dtype_of(stages.front());
  launch.variant = concat("pipeline ", name_of(dtype));
  launch.graph_bytes += kStageArgumentBytes;
  [[maybe_unused]] const GridSync sync = workspace_.open_grid_sync(launch);
  if constexpr (kHasCuda) launch.gpu = pipeline_on_gpu(rank(), dtype, stages, sync);
  recorder_.launch(launch);
}

void run_pipeline(Recorder& recorder, const Workspace& workspace,
                  const std::function<void(Pipeline&)>& body) {
  Pipeline pipeline(recorder, workspace);
  body(pipeline);
  pipeline.flush();
}

}  // namespace draftgraph::kernels
