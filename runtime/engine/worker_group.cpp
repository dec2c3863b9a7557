#include "engine/worker_group.hpp"

#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"
#include "engine/rank_agreement.hpp"
#include "model/checkpoint/fingerprint.hpp"

namespace draftgraph {

WorkerGroup::WorkerGroup(std::shared_ptr<RankGroup> group, const Checkpoint& target,
                         const Checkpoint* drafter, const EngineOptions& options, int drafts)
    : group_(std::move(group)), workers_(group_->local_ranks().size()) {
  group_->run([&](Rank& rank) {
    agree_on_options(rank, options, drafts);
    EngineOptions decided = options;
    std::vector<std::string> log;
    decided.memory = decide_offload(rank, options.memory, log);
    const FingerprintedCheckpoint own(rank, target, "target");
    worker_of(rank) =
        std::make_unique<Worker>(group_->rank(rank.index()), own.source(), drafter, decided);
    own.compare_weights();
    worker_of(rank)->prime();
    if (&worker_of(rank) != &workers_.front()) return;
    const OffloadFlags& offload = decided.memory.offload;
    parks_ = offload.target_offload || (offload.drafter_offload && drafter != nullptr);
    offload_log_ = std::move(log);
    if (offload.embedding_offload && !workers_.front()->embeds_from_host()) {
      offload_log_.emplace_back("the target's embedding stays, since it is also its LM head");
    }
    if (offload.drafter_offload && drafter == nullptr) {
      offload_log_.emplace_back("there is no drafter to offload");
    }
  });
  if (options.use_graphs) capture();
}

std::unique_ptr<Worker>& WorkerGroup::worker_of(const Rank& rank) {
  return workers_[rank.index() - group_->local_ranks().front()->index()];
}

void WorkerGroup::capture() {
  const bool over_nccl = first().rank().communicator() != nullptr;
  if (!over_nccl && std::ssize(workers_) == group_->world_size()) {
    for (const auto& worker : workers_) worker->capture();
    return;
  }
  run([&](Worker& worker) {
    const auto capture_all = [&] { worker.capture(); };
    over_nccl ? capture_all()
              : worker.rank().together("to capture an engine's graphs", capture_all);
  });
}

void WorkerGroup::run(const std::function<void(Worker&)>& task) {
  group_->run([&](Rank& rank) { task(*worker_of(rank)); });
}

void WorkerGroup::drain() noexcept {
  if (CaptureContext::active()) return;
  try {
    // Between processes run() would wait for the peers, which may be dead.
    if (workers_.size() == 1) {
      group_->local_ranks().front()->synchronize();
    } else {
      group_->run([](Rank& rank) { rank.synchronize(); });
    }
  } catch (...) {
    // A free would wait for as long as NCCL does.
    for (const auto& rank : group_->local_ranks()) {
      if (rank->communicator() != nullptr) rank->communicator()->abort();
    }
  }
}

int WorkerGroup::available_blocks() {
  const TierCounts blocks = first().kv_blocks().device;
  return blocks.free + blocks.cached;
}

bool WorkerGroup::has_room(const Transcript& transcript, int blocks) {
  return first().has_room(transcript, blocks);
}

int WorkerGroup::add(const Transcript& transcript, SlotSize size) {
  return ask([&](Worker& worker) { return worker.add(transcript, size); });
}

// Ranks meet after each change, so that processes take all of it for done, or none.
void WorkerGroup::resize(std::span<const SlotSize> sizes) {
  run([&](Worker& worker) {
    worker.rank().together("to give its slots more blocks", [&] { worker.resize(sizes); });
  });
}

void WorkerGroup::release(int slot, std::span<const std::int32_t> context) {
  run([&](Worker& worker) {
    worker.rank().together(concat("to release slot ", slot),
                           [&] { worker.release(slot, context); });
  });
}

}  // namespace draftgraph
