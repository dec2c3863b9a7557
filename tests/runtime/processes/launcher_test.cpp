// What a launcher's environment means, and who can reach a group while it forms.
#include <deque>
#include <map>

#include "ranks/introduction.hpp"
#include "ranks/launched_job.hpp"
#include "support/scoped_setting.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using Environment = std::map<std::string, std::string>;

std::optional<LaunchedJob> job_in(const Environment& environment) {
  std::deque<ScopedSetting> settings;
  for (const auto& [name, value] : environment) settings.emplace_back(name.c_str(), value.c_str());
  return find_launched_job();
}

LaunchedJob srun(Environment changes) {
  changes.merge(Environment{{"SLURM_PROCID", "5"},
                            {"SLURM_STEP_NUM_TASKS", "8"},
                            {"SLURM_LOCALID", "1"},
                            {"SLURM_STEP_NUM_NODES", "2"},
                            {"SLURM_STEP_NODELIST", "gpu[07-08]"},
                            {"SLURM_JOB_ID", "41"},
                            {"SLURM_STEP_ID", "0"}});
  return job_in(changes).value_or(LaunchedJob{.rank = -1});
}

Socket::Limit in(std::chrono::milliseconds time) { return std::chrono::steady_clock::now() + time; }

TEST(Srun, RanksMeetAtTheStepsFirstHost) {
  EXPECT_THAT(srun({}), testing::FieldsAre(5, 8, 1, testing::_, testing::_));
  for (const auto& [hosts, first] : Environment{{"gpu[07-08,11],spare", "gpu07"},
                                                {"a-1.example,b[1-2]", "a-1.example"},
                                                {"rack[2,4]n[01-16]-ib", "rack2n01-ib"}}) {
    EXPECT_EQ(srun({{"SLURM_STEP_NODELIST", hosts}}).meeting_point.host, first);
  }
  EXPECT_EQ(srun({{"MASTER_ADDR", "head"}, {"MASTER_PORT", "900"}}).meeting_point.text(),
            "head port 901");
}

TEST(Srun, EachStepHasItsOwnPlaceAndToken) {
  const LaunchedJob next = srun({{"SLURM_STEP_ID", "1"}});
  EXPECT_NE(next.token, srun({}).token);
  EXPECT_NE(next.meeting_point.port, srun({}).meeting_point.port);
  const auto local_name = [](const char* step) {
    return srun({{"SLURM_STEP_NUM_NODES", "1"}, {"SLURM_STEP_ID", step}}).meeting_point.local_name;
  };
  EXPECT_NE(local_name("0"), local_name("1"));
}

TEST(Srun, ABatchScriptIsNoGroupAndALauncherThatItStartsComesFirst) {
  EXPECT_FALSE(job_in({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "41"}}));
  EXPECT_EQ(srun({{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}}).world_size, 2);
  EXPECT_EQ(srun({{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}}).local_rank, 1);
  EXPECT_EQ(srun({{"PMI_RANK", "2"},
                  {"PMI_SIZE", "3"},
                  {"MPI_LOCALRANKID", "2"},
                  {"MPI_LOCALNRANKS", "3"}})
                .rank,
            2);
}

TEST(Token, ItHasTheLaunchersAndTheUsersSecretsAndThePublicNameHasNeither) {
  const auto under_mpirun = [](const char* key, const char* own) {
    return job_in({{"OMPI_COMM_WORLD_RANK", "0"},
                   {"OMPI_COMM_WORLD_SIZE", "2"},
                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                   {"OMPI_MCA_orte_precondition_transports", key},
                   {"DRAFTGRAPH_TOKEN", own}})
        .value_or(LaunchedJob{});
  };
  for (const LaunchedJob& other : {under_mpirun("b", "a"), under_mpirun("a", "b")}) {
    EXPECT_NE(other.token, under_mpirun("a", "a").token);
    EXPECT_EQ(other.meeting_point.local_name, under_mpirun("a", "a").meeting_point.local_name);
  }
}

TEST(Listener, ItIsOnlyAtTheAddressThatItIsGivenHoweverThatIsSpelt) {
  for (const auto& [host, bound] : Environment{{"127.0.0.2", "127.0.0.2"},
                                               {"127.1", "127.0.0.1"},
                                               {"0.0.0.0", "127.0.0.1"},
                                               {"0", "127.0.0.1"}}) {
    EXPECT_EQ(Socket::listen({host}).place().host, bound);
  }
  EXPECT_THAT([] { Socket::listen({"192.0.2.1"}); },
              fails_with(ErrorCode::InvalidInput, "DRAFTGRAPH_ADDRESS"));
}

TEST(Listener, CallersWithoutTheTokenGetNothingAndHoldUpNoRank) {
  const Socket listener = Socket::listen({"127.0.0.1"});
  std::vector<Socket> silent;
  silent.reserve(30);
  for (int i = 0; i < 30; ++i) silent.push_back(Socket::connect(listener.place(), in(10s)));
  const Socket stranger = call_rank(0, listener.place(), "a guess", 1, in(10s));
  const Socket rank = call_rank(0, listener.place(), "the token", 1, in(10s));
  std::vector<Socket> sockets(2);
  answer_ranks(listener, "the token", 1, sockets, in(10s));
  ASSERT_TRUE(sockets[1].send("welcome", in(10s)));
  EXPECT_EQ(rank.receive(in(10s)), "welcome");
  EXPECT_EQ(stranger.receive(in(10s)), std::nullopt);
}

}  // namespace
}  // namespace draftgraph::test
