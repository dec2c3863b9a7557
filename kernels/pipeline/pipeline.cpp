#include "pipeline/pipeline.hpp"

#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

constexpr std::size_t kStageArgumentBytes = std::size_t{32} * 1024;

}  // namespace

void Pipeline::add(const Launch& op, const Stage& stage) {
  const bool can_join = !stages_.empty() && stages_.size() < kMaxStages &&
                        stage.dtype == stages_.front().dtype &&
                        (kernel_.covers(stage.kernel) || stage.kernel.covers(kernel_));
  if (!can_join) flush();
  if (!can_join || stage.kernel.covers(kernel_)) kernel_ = stage.kernel;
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
  launch.variant = concat("pipeline of ", kernel_.name, " in ", name_of(stages.front().dtype));
  launch.graph_bytes += kStageArgumentBytes;
  [[maybe_unused]] const GridSync sync = workspace_.open_grid_sync(launch);
  if constexpr (kHasCuda) launch.gpu = kernel_.code(rank(), stages, sync);
  recorder_.launch(launch);
}

void run_pipeline(Recorder& recorder, const Workspace& workspace,
                  const std::function<void(Pipeline&)>& body) {
  Pipeline pipeline(recorder, workspace);
  body(pipeline);
  pipeline.flush();
}

}  // namespace draftgraph::kernels
