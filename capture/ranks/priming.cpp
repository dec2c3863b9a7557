// A rank's walks over a step: to prime it, and to check it before an eager run.
#include <algorithm>
#include <map>
#include <sstream>

#include "collectives/collectives.hpp"
#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "graphs/adopted_graphs.hpp"
#include "graphs/thread_state.hpp"
#include "memory/saved_buffers.hpp"
#include "ranks/exports.hpp"
#include "ranks/rank_state.hpp"
#include "scoped_value.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kMostSavedBytes = std::size_t{1} << 30;

void check_can_rehearse(const Rank& rank, StreamView stream, const Launch& launch) {
  std::size_t written = 0;
  bool waits = !launch.exchanges.empty();
  for (const auto& [buffer, mode] : launch.accesses) {
    written += mode == AccessMode::Write ? buffer.size() : 0;
    waits |= mode == AccessMode::Exchange;
  }
  if (!waits && written <= kMostSavedBytes) return;
  enforce(rules::Finding{
      "unprimed", concat("rank ", rank.index(), ": '", launch.name, "', for ",
                         rules::name_of(stream), ", cannot be primed by running it, because it ",
                         waits ? "exchanges with its peers" : "writes over 1 GiB",
                         "; give its Launch a gpu.prime that loads what it needs")});
}

// Opaque code loads what it needs only by running. The launches before it have not run, so the
// scratch that they would have filled is zeroed.
void rehearse(Rank& rank, StreamView stream, const Launch& launch) {
  check_can_rehearse(rank, stream, launch);
  Driver& driver = *rank.driver();
  driver.synchronize(stream);
  SavedBuffers saved(rank);
  saved.save_writes_of(launch);
  for (const auto& [buffer, mode] : launch.accesses) {
    if (BufferOrigin::step(buffer) != 0) driver.zero(stream, buffer.data(), buffer.size());
  }
  const auto undo = [&] {
    driver.synchronize(stream);
    saved.restore();
  };
  try {
    driver.launch(stream, launch);
  } catch (...) {
    undo();
    throw;
  }
  undo();
}

// Collective. The variants that every rank has now primed, but that were not known to be.
std::vector<std::string> newly_primed_everywhere(Rank& rank) {
  std::string mine;
  for (const auto& [variant, primed] : state_of(rank).primed) {
    if (!primed.everywhere) mine += variant + '\0';
  }
  std::map<std::string, int> ranks_with;
  for (const Message& message : meet(rank, {"to finish priming", mine})) {
    std::istringstream variants(message.note);
    for (std::string variant; std::getline(variants, variant, '\0');) ++ranks_with[variant];
  }
  std::vector<std::string> everywhere;
  for (const auto& [variant, ranks] : ranks_with) {
    if (ranks == rank.world_size()) everywhere.push_back(variant);
  }
  return everywhere;
}

// Collective. NCCL connects to its peers on first use, by an algorithm that depends on the size.
void warm_collective(Rank& rank, Collective::Kind kind, std::size_t bytes) {
  const std::string choice = concat("to warm up a collective of ", bytes, " bytes");
  Collective trial{.collectives = state_of(rank).collectives, .kind = kind, .connects = true};
  rank.together(choice, [&] {
    trial.from = rank.allocate(bytes);
    trial.to =
        kind == Collective::Kind::AllReduce ? trial.from : rank.allocate(bytes * rank.world_size());
  });
  rank.driver()->launch(rank.stream(), make_launch(trial));
  rank.synchronize();
  rank.agree(choice);
}

}  // namespace

void walk(Rank& rank, StreamView stream, const Step& step, const Walker& walker) {
  RankState& state = state_of(rank);
  const auto outside_the_walk = [&](StreamView its_stream, const Launch& launch) {
    const ScopedValue<Walk*> paused(state.walk, nullptr);
    walker(its_stream, launch);
  };
  Walk this_walk{outside_the_walk, stream};
  const ScopedValue walking(state.walk, &this_walk);
  Recorder recorder(rank, stream);
  step(recorder);
}

StepSummary summarise(Rank& rank, const Step& step) {
  StepSummary summary;
  walk(rank, rank.stream(), step, [&](StreamView, const Launch& launch) { summary.add(launch); });
  return summary;
}

StepSummary agree_on_step(Rank& rank, const std::string& choice, const Step& step) {
  StepSummary summary;
  std::exception_ptr refusal;
  try {
    summary = summarise(rank, step);
  } catch (...) {
    refusal = std::current_exception();
  }
  rank.together(concat(choice, " ", summary.describe()), [&] {
    if (refusal) std::rethrow_exception(refusal);
  });
  return summary;
}

void Rank::prime(const Step& step) { prime(step, stream()); }

void Rank::prime(const Step& step, StreamView stream) {
  refuse_during_capture("priming");
  const Walker prime_launch = [&](StreamView its_stream, const Launch& launch) {
    if (launch.gpu.enqueue && !launch.gpu.prime && !launch.variant.empty()) {
      rehearse(*this, its_stream, launch);
    } else {
      driver()->prime(its_stream, launch);
    }
    state_->rendezvous.heartbeat();
    PrimedVariant& primed = state_->primed[launch.variant];
    if (std::ranges::count(primed.streams, its_stream.handle) == 0) {
      primed.streams.push_back(its_stream.handle);
    }
    if (launch.collective && !primed.everywhere) {
      primed.warm_up = [this, kind = launch.collective->kind,
                        bytes = launch.collective->from.size()] {
        warm_collective(*this, kind, bytes);
      };
    }
  };
  together("to prime a step", [&] {
    release_adopted_graphs(*this);
    if (state_->setup.peers_are_processes) free_unmapped_exports();
    const ScopedValue priming(state_->priming, true);
    walk(*this, stream, step, prime_launch);
    if (stream.handle != this->stream().handle) driver()->synchronize(stream);
    synchronize();
  });

  for (const std::string& variant : newly_primed_everywhere(*this)) {
    PrimedVariant& primed = state_->primed[variant];
    if (primed.warm_up) primed.warm_up();
    primed.everywhere = true;
  }
}

void Rank::run(const GraphKey& key, const Step& step) {
  refuse_during_capture("an eager run");
  StepSummary summary;
  if (world_size() > 1) {
    check_status();
    // A refusal halfway would leave the peers waiting, so the whole step is checked first.
    summary = agree_on_step(*this, concat("to run ", to_string(key), " eagerly"), step);
  }
  keep_promise(*this, summary, [&] {
    Recorder recorder(*this);
    step(recorder);
  });
}

}  // namespace draftgraph
