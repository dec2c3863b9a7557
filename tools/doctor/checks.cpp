#include "doctor/checks.hpp"

#include <algorithm>

#include "doctor/checked_sums.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::doctor {
namespace {

// Each rank's sums, which one thread can then capture in turn.
class PrimedGroup {
 public:
  explicit PrimedGroup(const Subject& subject)
      : group_(subject.driver, subject.devices), sums_(subject.devices.size()) {
    group_.run([&](Rank& rank) { sums_[rank.index()] = std::make_unique<CheckedSums>(rank); });
  }

  Rank& rank(int index) const { return *group_.rank(index); }

  // Captures `stream` for the last rank, but sends that rank's step to `target`.
  void expect_refused(Rank& intended, StreamView stream, StreamView target,
                      const std::string& rule) const {
    const int last = group_.world_size() - 1;
    try {
      CaptureContext(intended).capture(stream, [&] {
        Recorder recorder(rank(last), target);
        sums_[last]->record(recorder);
      });
    } catch (const Error& error) {
      if (std::string_view(error.what()).ends_with(concat("[", rule, "]"))) return;
      throw;
    }
    fail(ErrorCode::Device, "a capture that breaks the rule ", rule, " was not refused");
  }

  // Anything that a refused capture had launched would be one run too many.
  void expect_recovery() {
    group_.run([&](Rank& rank) {
      const CheckedSums& sums = *sums_[rank.index()];
      rank.run({"sums"}, sums.step());
      rank.graphs().capture_together({"sums"}, sums.step());
      rank.graphs().replay({"sums"});
      sums.expect_runs(2);
    });
  }

 private:
  RankGroup group_;
  std::vector<std::unique_ptr<CheckedSums>> sums_;
};

std::vector<std::int32_t> generate(const std::shared_ptr<RankGroup>& group,
                                   const Checkpoint& target, const Checkpoint& drafter) {
  const auto [prompt, count] = clear_prompt();
  Engine engine(group, target, &drafter, {.max_batch = 1, .max_context = 64, .check_ranks = true});
  engine.submit({prompt, count, {}, true});
  std::vector<std::int32_t> tokens;
  while (!engine.idle()) {
    for (const Progress& progress : engine.step()) {
      tokens.insert(tokens.end(), progress.tokens.begin(), progress.tokens.end());
    }
  }
  if (std::ssize(tokens) != count) fail(ErrorCode::Device, "the models' outputs are not finite");
  return tokens;
}

}  // namespace

std::string find_transport(const Subject& subject) {
  std::string transport;
  RankGroup(subject.driver, subject.devices).run([&](Rank& rank) {
    const kernels::Workspace workspace(rank, 1, 1);
    if (rank.index() == 0) transport = workspace.transport();
  });
  return transport;
}

std::string check_discipline(const Subject& subject) {
  PrimedGroup group(subject);
  Rank& second = group.rank(1);
  const Stream other(subject.driver, second.device());
  group.expect_refused(second, second.stream(), other.view(), "escaped-work");
  group.expect_refused(second, other.view(), other.view(), "unprimed");
  group.expect_refused(group.rank(0), group.rank(0).stream(), second.stream(), "rank-ownership");
  group.expect_recovery();
  return "three faults were refused, and the ranks then ran eagerly and replayed";
}

std::string check_wrong_device(const Subject& subject) {
  PrimedGroup group(subject);
  const StreamView misplaced = group.rank(0).stream();
  group.expect_refused(group.rank(1), misplaced, group.rank(1).stream(), "escaped-work");
  group.expect_refused(group.rank(1), misplaced, misplaced, "wrong-device");
  group.expect_recovery();
  return "a capture on the other rank's device was refused, and nothing ran";
}

std::string check_sums(const Subject& subject, Transport transport, int replays) {
  // A rank that filled its launch queue could hold up a peer on the same card.
  constexpr int kBurst = 100;
  RankGroup(subject.driver, subject.devices, {}, {transport}).run([&](Rank& rank) {
    const CheckedSums sums(rank);
    // Not through the cache, whose agreement would keep the ranks in step.
    const Graph graph = CaptureContext(rank).capture(rank.stream(), [&] {
      Recorder recorder(rank);
      sums.record(recorder);
    });
    rank.barrier();
    for (int replay = 1; replay <= replays; ++replay) {
      graph.replay(rank.stream());
      if (replay % kBurst != 0) continue;
      rank.synchronize();
      rank.check_status();
    }
    sums.expect_runs(replays);
  });
  const std::size_t ranks = subject.devices.size();
  return concat(replays, " replays on ", ranks, ranks == 1 ? " rank" : " ranks",
                ", every sum right");
}

ClearPrompt clear_prompt() {
  return {{315, 1872, 454, 75,   84,  70, 262, 956, 11,  1679, 569, 301, 258, 1643,
           700, 1979, 491, 1359, 454, 75, 84,  70,  262, 405,  316, 481, 78,  302},
          34};
}

std::string check_tokens(const Subject& subject, const Checkpoint& target,
                         const Checkpoint& drafter, Transport transport) {
  const auto group_on = [&](const std::vector<int>& devices) {
    return std::make_shared<RankGroup>(subject.driver, devices, Deadlines{},
                                       TransportOptions{transport});
  };
  const std::vector<std::int32_t> alone = generate(group_on({subject.devices[0]}), target, drafter);
  const std::vector<std::int32_t> sharded = generate(group_on(subject.devices), target, drafter);
  const auto [one, many] = std::ranges::mismatch(alone, sharded);
  if (one == alone.end()) return concat("the same ", alone.size(), " tokens");
  fail(ErrorCode::Device, "token ", one - alone.begin(), " is ", *one, " on one rank, but ", *many,
       " on ", subject.devices.size());
}

}  // namespace draftgraph::doctor
