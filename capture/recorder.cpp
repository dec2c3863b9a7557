#include "draftgraph/recorder.hpp"

#include "draftgraph/error.hpp"
#include "draftgraph/rank.hpp"
#include "scratch_pool.hpp"
#include "thread_state.hpp"

namespace draftgraph {
namespace {

std::optional<int> foreign_device(const Launch& launch, int device) {
  for (const auto& [buffer, mode] : launch.accesses) {
    const bool reachable = buffer.empty() || buffer.device() == device ||
                           buffer.kind() == MemoryKind::Pinned || mode == AccessMode::Exchange;
    if (!reachable) return buffer.device();
  }
  return {};
}

}  // namespace

ScratchScope::ScratchScope(Rank& rank) : rank_(rank), mark_(rank.scratch_->mark()) {}

ScratchScope::~ScratchScope() { rank_.scratch_->rewind(mark_); }

Recorder::Recorder(Rank& rank) : Recorder(rank, rank.stream()) {}

Recorder::Recorder(Rank& rank, StreamView stream) : rank_(rank), stream_(stream), scratch_(rank) {}

void Recorder::launch(const Launch& launch) {
  const int index = rank_.index();
  failing_the_capture([&] {
    check(launch, std::span(&index, 1));
    submit(launch);
  });
}

void Recorder::launch_each(std::span<Recorder* const> recorders, std::span<const Launch> launches) {
  failing_the_capture([&] {
    if (recorders.size() != launches.size()) {
      fail(ErrorCode::Misuse, launches.size(), " launches for ", recorders.size(), " ranks");
    }
    std::vector<int> ranks;
    for (const Recorder* recorder : recorders) ranks.push_back(recorder->rank_.index());
    for (std::size_t i = 0; i < launches.size(); ++i) recorders[i]->check(launches[i], ranks);
    for (std::size_t i = 0; i < launches.size(); ++i) recorders[i]->submit(launches[i]);
  });
}

Buffer Recorder::scratch(std::size_t bytes) { return rank_.scratch_->take(bytes, priming_); }

void Recorder::check(const Launch& launch, std::span<const int> op_ranks) const {
  const bool primed = priming_ || rank_.primed_everywhere_.contains(launch.variant);
  enforce(this_thread_state().rules.launch({
      .op = launch.name,
      .op_ranks = op_ranks,
      .rank = rank_.index(),
      .rank_device = rank_.device(),
      .stream_device = stream_.device,
      .stream_is_capturing = rank_.driver()->is_capturing(stream_),
      .foreign_buffer_device = foreign_device(launch, rank_.device()),
      .unprimed_variant = primed ? std::string_view() : launch.variant,
  }));
}

void Recorder::submit(const Launch& launch) {
  if (priming_) {
    rank_.driver()->prime(stream_, launch);
    rank_.rendezvous_->heartbeat(rank_.index());
    rank_.primed_here_.insert(launch.variant);
    return;
  }
  rank_.driver()->launch(stream_, launch);
  ThreadState& state = this_thread_state();
  if (state.rules.has_intent()) {
    std::vector<Buffer>& retained = state.retained[rank_.index()];
    for (const Access& access : launch.accesses) retained.push_back(access.buffer);
  }
}

}  // namespace draftgraph
