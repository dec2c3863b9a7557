#include "draftgraph/memory_plan.hpp"
#include "runtime/memory/tensors.hpp"
#include "support/models.hpp"

namespace draftgraph::test {
namespace {

using Accounting = OneRankTest;
DRAFTGRAPH_TEST_EVERYWHERE(Accounting);

TEST_P(Accounting, FiguresAreByPurposeAndThePeakCanBeReset) {
  const auto take = [&](std::size_t bytes, Purpose purpose) {
    return rank().allocate(bytes, MemoryKind::Device, purpose);
  };
  const Buffer weights = take(1000, Purpose::Weights);
  take(300, Purpose::Kv);
  const Buffer scratch = take(20, Purpose::Scratch);
  const Buffer on_host = rank().allocate(5000, MemoryKind::Pinned);
  EXPECT_EQ(rank().memory_use(), (MemoryUse{{1000, 0, 0, 20, 1020}, {1000, 300, 0, 20, 1300}}));
  rank().reset_peak_memory();
  EXPECT_EQ(rank().memory_use().peak, rank().memory_use().current);

  const Step step = copying("copy", scratch, weights);
  rank().prime(step);
  rank().graphs().capture({"copy"}, rank().stream(), step);
  EXPECT_EQ(rank().memory_use().current.graphs, rank().graphs().cost(step));
  EXPECT_EQ(rank().device_bytes(), 1020);
  rank().graphs().clear();
  EXPECT_EQ(rank().memory_use().current.total, 1020);
}

TEST_P(Accounting, FiguresCoverAllRanksOfADeviceAndNoOthers) {
  const auto group = make_group(2);
  const Buffer held = group->rank(1)->allocate(64);
  const bool share = group->rank(0)->device() == group->rank(1)->device();
  EXPECT_EQ(group->rank(0)->memory_use().current.total, share ? 64 : 0);
  EXPECT_EQ(group->rank(0)->device_bytes(), 0);
}

TEST_P(Accounting, PlanGivesAnEnginesFiguresBeforeAnythingIsAllocated) {
  const std::vector<EngineOptions> cases{
      {}, {.max_batch = 20, .max_context = 300, .memory = {{false, true, true, true, true}}}};
  for (const EngineOptions& options : cases) {
    const auto load = [&](const std::shared_ptr<RankGroup>& group) {
      return std::make_shared<Engine>(group, *bundled_target(), bundled_drafter().get(), options);
    };
    const int world_size = std::min(device_count(), 2);
    const std::vector<MemoryPlan> plans = plan_memory(world_size, load);
    const auto group = make_group(world_size);
    for (const auto& each : group->local_ranks()) each->reset_peak_memory();
    const std::shared_ptr<Engine> engine = load(group);
    generate(*engine, mixed_requests(3));
    for (const auto& each : group->local_ranks()) {
      const MemoryUse found = each->memory_use();
      const MemoryPlan& plan = plans[each->index()];
      EXPECT_EQ(plan.device.current.weights, found.current.weights);
      EXPECT_EQ(plan.device.peak.weights, found.peak.weights);
      EXPECT_EQ(plan.device.peak.kv, found.peak.kv);
      EXPECT_EQ(plan.device.peak.graphs, found.peak.graphs);
      // Another card has another count of SMs.
      const auto peak = static_cast<double>(found.peak.total);
      EXPECT_NEAR(static_cast<double>(plan.device.peak.total), peak, on_gpu() ? 0.05 * peak : 0);
      EXPECT_EQ(plan.pinned_host_bytes > found.peak.kv / 2, options.memory.offload.kv_offload);
    }
  }
}

}  // namespace
}  // namespace draftgraph::test
