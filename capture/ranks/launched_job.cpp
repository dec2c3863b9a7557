#include "ranks/launched_job.hpp"

#include <unistd.h>

#include <array>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/rank_group.hpp"
#include "environment.hpp"

namespace draftgraph {
namespace {

// The names of its variables.
struct Launcher {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 2> job;
  const char* secret = "";
};

constexpr Launcher kTorchrun{
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID", ""}};
constexpr Launcher kOpenMpi{"OMPI_COMM_WORLD_RANK",       "OMPI_COMM_WORLD_SIZE",
                            "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                            {"PMIX_NAMESPACE", ""},       "OMPI_MCA_orte_precondition_transports"};
constexpr Launcher kMpich{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {"", ""}};
// Not SLURM_NTASKS, which a batch script has too, though it is only one process.
constexpr Launcher kSrun{
    "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "", {"SLURM_JOB_ID", "SLURM_STEP_ID"}};

bool has_started_this(const Launcher& launcher) {
  return !setting(launcher.rank).empty() && !setting(launcher.world_size).empty();
}

// A command typed into `srun --pty bash` has the step's variables, though no other task runs it.
bool is_typed_into_a_step() {
  return !setting("SLURM_PTY_PORT").empty() && setting("SLURM_TASK_PID") != concat(getpid()) &&
         (isatty(STDIN_FILENO) != 0 || isatty(STDERR_FILENO) != 0);
}

// Each may have been started by a later one. srun can set MPICH's rank too, but not its local rank.
const Launcher* find_launcher() {
  for (const Launcher* launcher : {&kTorchrun, &kOpenMpi, &kMpich, &kSrun}) {
    if (launcher == &kMpich && setting(kMpich.local_rank).empty() && has_started_this(kSrun))
      continue;
    if (has_started_this(*launcher)) return launcher;
  }
  return nullptr;
}

// Slurm writes lists such as "gpu[01-04,07],spare1" or "rack[1-2]n[1-8]".
std::string first_host(std::string_view hosts) {
  std::string host;
  bool in_range = false;
  bool is_first = true;
  for (const char letter : hosts) {
    if (letter == '[' || letter == ']') {
      in_range = letter == '[';
      is_first = true;
    } else if (in_range && (letter == '-' || letter == ',')) {
      is_first = false;
    } else if (letter == ',') {
      break;
    } else if (is_first) {
      host += letter;
    }
  }
  return host;
}

// The same for the processes of one job on one machine, and for no others. Any user can read it.
std::string local_name(const std::string& job) {
  const std::string named = setting("MASTER_PORT") + job + setting("TORCHELASTIC_RESTART_COUNT");
  return concat("draftgraph ", getuid(), " ",
                named.empty() ? getppid() : std::hash<std::string>()(named));
}

Endpoint first_ranks_address(const Launcher& launcher, const std::string& job) {
  constexpr int kLastPort = 65535;
  std::string host = setting("MASTER_ADDR");
  std::optional<int> port = integer_setting("DRAFTGRAPH_PORT", 1, kLastPort);
  if (!port) {
    // The launcher's own store listens at MASTER_PORT.
    port = integer_setting("MASTER_PORT", 1, kLastPort - 1);
    if (port) ++*port;
  }
  if (&launcher == &kSrun) {
    if (host.empty()) host = first_host(setting("SLURM_STEP_NODELIST"));
    // Below the ports that Linux hands out by itself.
    if (!port) port = static_cast<int>(20'000 + std::hash<std::string>()(job) % 10'000);
  }
  if (!port || host.empty()) {
    fail(ErrorCode::InvalidInput,
         "ranks that may be on several machines need MASTER_ADDR, the address of rank 0, and "
         "MASTER_PORT or DRAFTGRAPH_PORT");
  }
  return {host, *port};
}

}  // namespace

std::optional<LaunchedJob> find_launched_job() {
  const Launcher* launcher = find_launcher();
  if (launcher == nullptr || (launcher == &kSrun && is_typed_into_a_step())) return {};
  const int size = integer_setting(launcher->world_size, 1, RankGroup::kMaxRanks).value_or(1);
  const int rank = integer_setting(launcher->rank, 0, size - 1).value_or(0);
  const bool on_one_machine =
      size == 1 || (launcher == &kSrun ? setting("SLURM_STEP_NUM_NODES") == "1"
                                       : integer_setting(launcher->local_size, 1, size) == size);
  std::string job = setting(launcher->job[0]);
  if (const std::string step = setting(launcher->job[1]); !step.empty()) job += "." + step;
  return LaunchedJob{rank, size, integer_setting(launcher->local_rank, 0, size - 1).value_or(rank),
                     on_one_machine ? Endpoint{.local_name = local_name(job)}
                                    : first_ranks_address(*launcher, job),
                     concat("draftgraph group of ", size, " ", job, " ", setting(launcher->secret),
                            " ", setting("DRAFTGRAPH_TOKEN"))};
}

}  // namespace draftgraph
