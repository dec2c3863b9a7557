#include <map>

#include "core/gpu_code.cuh"
#include "pipeline/program.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kStaticBytes = 6 * 1024;  // the arguments, the barriers, and the ring's alignment

// An SM's cycles in which memory, at its rated speed, brings every SM a slot. Zero if unknown.
double cycles_per_slot(int device) {
  thread_local std::map<int, double> known;  // asking for a clock rate takes a millisecond
  const auto [entry, is_new] = known.try_emplace(device, 0);
  if (!is_new) return entry->second;
  const auto ask = [&](cudaDeviceAttr attribute) {
    int value = 0;
    cudaDeviceGetAttribute(&value, attribute, device);
    return static_cast<double>(value);
  };
  const double bytes_per_ms =
      2 * ask(cudaDevAttrMemoryClockRate) * ask(cudaDevAttrGlobalMemoryBusWidth) / 8;
  if (bytes_per_ms > 0) {
    entry->second = kSlotStreamBytes * ask(cudaDevAttrMultiProcessorCount) / bytes_per_ms *
                    ask(cudaDevAttrClockRate);
  }
  return entry->second;
}

// The more rows, the more traffic the inputs and epilogues have of their own.
double prefetch_share_of_bus(int rows) {
  return rows <= 32 ? 0.85 : rows <= 64 ? 0.69 : rows <= 96 ? 0.58 : 0.4;
}

}  // namespace

std::string find_refusal(const std::vector<Stage>& stages) {
  for (const Stage& stage : stages) {
    if (!stage.refusal.empty()) return stage.refusal;
  }
  return {};
}

Program make_program(const std::vector<Stage>& stages, const GridSync& sync, bool has_tma) {
  Program program{.sync = sync};
  for (const Stage& stage : stages) {
    for (int i = 0; i < 2; ++i)
      program.maps[program.stages][i] = map_tensor(stage.tensors[i], has_tma);
    program.arguments[program.stages++] = stage.arguments;
  }
  return program;
}

GpuCode program_code(const Rank& rank, void (*kernel)(Program), const std::vector<Stage>& stages,
                     const GridSync& sync) {
  if (const std::string refusal = find_refusal(stages); !refusal.empty())
    return refused_on_gpu(refusal);
  int rows = 0;
  for (const Stage& stage : stages) rows = std::max(rows, stage.input_rows);
  const int slot_bytes = kSlotStreamBytes + rows * kBoxRowBytes;
  // With many rows the epilogues have traffic of their own, so loads that can wait leave more room.
  const bool busy_epilogues = rows > 32;
  const RingShape ring{
      std::min(kMaxSlots, (rank.device_info().shared_memory_per_block - kStaticBytes) / slot_bytes),
      slot_bytes, busy_epilogues ? 1 : 2};
  const auto make_arguments = [=, device = rank.device()](bool has_tma) {
    Program program = make_program(stages, sync, has_tma);
    program.ring = ring;
    if (has_tma)
      program.ring.prefetch_cycles =
          static_cast<std::uint32_t>(cycles_per_slot(device) / prefetch_share_of_bus(rows));
    return std::tuple(program);
  };
  return deferred_kernel_code(
      rank, kernel,
      {dim3(rank.sm_budget()), kPipelineWarps * kWarpSize, ring.slots * ring.slot_bytes, true},
      make_arguments);
}

}  // namespace draftgraph::kernels
