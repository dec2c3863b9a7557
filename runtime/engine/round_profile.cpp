#include "engine/round_profile.hpp"

#include <algorithm>
#include <cstring>

#include "common/limits.hpp"

namespace draftgraph {
namespace {

constexpr int kContext = 512;
constexpr int kReplays = 2;  // of which the first may have to upload its graph
constexpr double kLeastMs = 1e-6;
constexpr double kMostMs = 1e9;

// Gives slots a context that was never written, as far as the blocks go. The target attends to it
// as to any other. The drafter knows that nothing was inserted, so the times lack its attention.
std::vector<Sequence> fill_slots(Worker& worker) {
  const int pool = worker.kv_blocks().device.free;
  const int batch = worker.sizes().batches().sizes().back();
  const int slots = std::min(batch, pool);
  const int blocks =
      std::min(pool / slots, pages_for(std::min(kContext, worker.options().max_context)));
  const int anchor =
      std::max(0, blocks * kBlockTokens - 1 - kReplays * (worker.drafter().spare_positions + 1));
  const Transcript nothing(Request{{0}});
  std::vector<Sequence> sequences(batch);
  for (int slot = 0; slot < slots; ++slot) {
    worker.add(nothing, {slot, blocks});
    sequences[slot] = {.slot = slot, .position = anchor, .sampling = {.temperature = 1}};
  }
  return sequences;
}

double time_round(Worker& worker, std::span<const Sequence> sequences, int rows) {
  Job job{.rows = rows};
  for (const Sequence& sequence : sequences) {
    job.entries.push_back({sequence.slot, kMaxContext});
    if (sequence.slot != kPaddingSlot) worker.place(sequence);
  }
  double least = kMostMs;
  for (int replay = 0; replay < kReplays; ++replay) {
    worker.start(job);
    const DeviceTimes ms = worker.finish().ms;
    least = std::min(least, ms.draft + ms.verify + ms.accept + ms.insert);
  }
  return std::max(least, kLeastMs);
}

}  // namespace

std::vector<RoundCost> profile_rounds(Worker& worker) {
  const auto& given = worker.options().round_ms;
  const std::vector<Sequence> sequences = given ? std::vector<Sequence>() : fill_slots(worker);
  std::vector<RoundCost> costs;
  for (const int batch : worker.sizes().batches().sizes()) {
    for (const int rows : worker.sizes().round_rows(batch)) {
      double ms = 1;
      if (!given) ms = time_round(worker, std::span(sequences).first(batch), rows);
      if (given && worker.rank().index() == 0) ms = given(batch, rows);
      expect_within("round_ms", ms, kLeastMs, kMostMs);
      costs.push_back({batch, rows, ms});
    }
  }
  for (int slot = 0; slot < std::ssize(sequences); ++slot) worker.release(slot);

  const std::size_t bytes = costs.size() * sizeof(RoundCost);
  const std::vector<std::string> all = worker.rank().agree(
      "to share the costs of its rounds", {reinterpret_cast<const char*>(costs.data()), bytes});
  std::memcpy(costs.data(), all.front().data(), bytes);
  return costs;
}

}  // namespace draftgraph
