#include "runtime/processes/two_processes.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr const char* kChildMark = "DRAFTGRAPH_TEST_CHILD";

pid_t start(int rank, bool on_one_card) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  // A child of a sharded run would find its test in another shard, and pass without running it.
  std::vector<std::string> words{"env", "-u", "GTEST_TOTAL_SHARDS", "-u", "GTEST_SHARD_INDEX"};
  words.insert(words.end(), {concat(kChildMark, "=1"), concat("RANK=", rank), "WORLD_SIZE=2",
                             "LOCAL_WORLD_SIZE=2", concat("TORCHELASTIC_RUN_ID=", getpid())});
  if (on_one_card)
    words.insert(words.end(), {concat("NCCL_HOSTID=", rank), "NCCL_SOCKET_IFNAME=lo"});
  words.insert(words.end(), {concat("/proc/", getpid(), "/exe"), "--gtest_brief=1",
                             concat("--gtest_filter=", test.test_suite_name(), ".", test.name())});
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& each : words) arguments.push_back(each.data());
  arguments.push_back(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  execvp("env", arguments.data());
  _exit(127);
}

// Their wait statuses. Any that hangs is ended with SIGABRT.
std::array<int, 2> wait_for(const std::array<pid_t, 2>& children, Clock::duration stop) {
  std::array<std::optional<int>, 2> ends;
  for (const auto limit = Clock::now() + 120s; !ends[0] || !ends[1];) {
    std::this_thread::sleep_for(10ms);
    for (int rank = 0; rank < 2; ++rank) {
      if (ends[rank]) continue;
      if (Clock::now() > limit) kill(children[rank], SIGABRT);
      int status = 0;
      if (waitpid(children[rank], &status, WNOHANG | WUNTRACED) == 0) continue;
      if (!WIFSTOPPED(status)) {
        ends[rank] = status;
        continue;
      }
      std::this_thread::sleep_for(stop);
      kill(children[rank], SIGCONT);
    }
  }
  return {ends[0].value_or(-1), ends[1].value_or(-1)};
}

}  // namespace

void TwoProcesses::in_both(const std::function<void(const Membership&)>& body, Ending ending) {
  if (std::getenv(kChildMark) != nullptr) {
    Membership membership = membership_from_launcher().value_or(Membership{});
    membership.device = devices_for(2)[membership.rank];
    return body(membership);
  }
  const bool on_one_card = GetParam() == Backend::OneGpu;
  const auto [first, second] = wait_for({start(0, on_one_card), start(1, on_one_card)}, kStop);
  EXPECT_EQ(first, 0) << "rank 0 failed or hung";
  EXPECT_EQ(second, ending == Ending::BothPass ? 0 : SIGKILL) << "rank 1 failed or hung";
}

}  // namespace draftgraph::test
