#include "draftgraph/audit.hpp"

#include <algorithm>

#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"
#include "memory/saved_buffers.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {
namespace {

// One launch, as a graph of its own, so that its results can be read before the next one runs.
struct CapturedOp {
  StreamView stream;
  Launch launch;
  Graph graph;
};

struct Result {
  std::string op;
  StreamView stream;
  std::vector<std::size_t> hashes;  // of each buffer that it writes
};

Result read_result(Rank& rank, StreamView stream, const Launch& launch) {
  const Event finished(rank.driver(), rank.device());
  rank.driver()->record_event(stream, finished.view());
  rank.synchronize(finished);
  Result result{launch.name, stream};
  for (const auto& [buffer, mode] : launch.accesses) {
    if (mode != AccessMode::Write) continue;
    result.hashes.push_back(std::hash<std::string>()(read_bytes(rank, buffer)));
  }
  return result;
}

rules::Verdict compare(int rank, const std::vector<Result>& replayed,
                       const std::vector<Result>& eager) {
  const auto [old, now] = std::ranges::mismatch(replayed, eager, [](const auto& a, const auto& b) {
    return a.op == b.op && a.hashes == b.hashes;
  });
  if (old == replayed.end() && now == eager.end()) return {};
  const bool same_op = old != replayed.end() && now != eager.end() && old->op == now->op;
  const Result& first = old != replayed.end() ? *old : *now;
  return rules::Finding{
      "frozen-value",
      concat("rank ", rank, ": launch ", old - replayed.begin() + 1, ", '", first.op, "', for ",
             rules::name_of(first.stream),
             same_op ? ", gives other results in a replay than eagerly"
                     : ", is in only one of the replay and the eager run",
             " once the inputs have changed, so a host value was captured; have the op read it "
             "from device memory, or make it part of the graph's key")};
}

}  // namespace

void audit_replay(Rank& rank, const Step& step, const std::function<void()>& change_inputs) {
  std::vector<CapturedOp> ops;
  rank.together("to audit a step", [&] {
    rank.synchronize();
    rank.check_status();
  });
  rank.together("to capture a step for an audit", [&] {
    walk(rank, rank.stream(), step, [&](StreamView stream, const Launch& launch) {
      const auto launch_it = [&] { Recorder(rank, stream).launch(launch); };
      ops.push_back({stream, launch, CaptureContext(rank).capture(stream, launch_it)});
    });
  });
  rank.together("to change an audit's inputs", change_inputs);

  // Both runs start from a reset, since exchanges count their epochs in memory that they write.
  rank.reset();
  SavedBuffers saved(rank);
  StepSummary replay;
  StepSummary eager;
  rank.together("to save an audit's buffers", [&] {
    for (const CapturedOp& op : ops) {
      replay.add(op.launch);
      saved.save_writes_of(op.launch);
    }
    walk(rank, rank.stream(), step, [&](StreamView /*stream*/, const Launch& launch) {
      eager.add(launch);
      saved.save_writes_of(launch);
    });
  });
  const auto undo = [&] {
    rank.check_status();
    saved.restore();
    rank.reset();
  };

  std::vector<Result> replayed;
  replayed.reserve(ops.size());
  rank.agree("to audit a replay " + replay.describe());
  for (const auto& [stream, launch, graph] : ops) {
    graph.replay(stream);
    replayed.push_back(read_result(rank, stream, launch));
  }
  undo();

  std::vector<Result> run_eagerly;
  rank.agree("to audit an eager run " + eager.describe());
  walk(rank, rank.stream(), step, [&](StreamView stream, const Launch& launch) {
    Recorder(rank, stream).launch(launch);
    run_eagerly.push_back(read_result(rank, stream, launch));
  });
  undo();
  rank.together("to end an audit", [&] { enforce(compare(rank.index(), replayed, run_eagerly)); });
}

}  // namespace draftgraph
