// A child of a process that has ranks, as a data loader's worker is.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "runtime/processes/two_processes.hpp"
#include "support/models.hpp"

namespace draftgraph::test {
namespace {

const EngineOptions kOptions{.max_batch = 1, .max_context = 32};
const Request kRequest{{1, 2}, 12, {}, true};

// The child tries the engine, and then destroys it. Its wait status is zero if it was refused.
int fork_and_wait(std::optional<Engine>& engine, std::shared_ptr<RankGroup>& group) {
  const pid_t child = fork();
  if (child != 0) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }
  alarm(20);
  const auto refused = fails_with(ErrorCode::Misuse, "is a fork");
  const bool is_refused = engine && testing::Value([&] { engine->submit(kRequest); }, refused) &&
                          testing::Value([&] { engine->step(); }, refused) &&
                          testing::Value([&] { group->local_ranks()[0]->barrier(); }, refused);
  engine.reset();
  group.reset();
  _exit(is_refused ? 0 : 1);
}

void expect_to_outlive_a_child(std::shared_ptr<RankGroup> group) {
  std::optional<Engine> engine(std::in_place, group, *toy_target(), toy_drafter().get(), kOptions);
  const std::vector<Generation> expected = generate(*engine, {kRequest});
  int steps = 0;
  const auto fork_once = [&] {
    if (++steps != 2) return;
    EXPECT_EQ(fork_and_wait(engine, group), 0);
  };
  EXPECT_EQ(generate(*engine, {kRequest}, {}, fork_once), expected);
}

using Fork = TwoProcesses;
DRAFTGRAPH_TEST_EVERYWHERE(Fork);

TEST_P(Fork, AChildOfThreadsIsRefusedAndDoesNotWaitForThem) {
  expect_to_outlive_a_child(make_group(2));
}

TEST_P(Fork, AChildOfOneProcessIsRefusedAndLeavesTheGroupAlone) {
  in_both([&](const Membership& membership) { expect_to_outlive_a_child(join(membership, {})); });
}

TEST_P(Fork, AChildThatLivesOnDoesNotHideItsParentsDeath) {
  in_both(
      [&](const Membership& membership) {
        const auto group = join(membership, {}, {.host = std::chrono::seconds(4)});
        if (membership.rank == 1) {
          if (fork() != 0) raise(SIGKILL);
          close(STDOUT_FILENO);  // or the test's runner would wait for it
          close(STDERR_FILENO);
          sleep(6);
          _exit(0);
        }
        EXPECT_THAT(once([&] { group->rank(0)->barrier(); }),
                    fails_with(ErrorCode::PeerFailure, "rank 1 has died"));
      },
      Ending::SecondIsKilled);
}

}  // namespace
}  // namespace draftgraph::test
