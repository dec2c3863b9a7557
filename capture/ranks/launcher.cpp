// Finds a group from what torchrun or mpirun put in the environment, with no library of theirs.
#include <unistd.h>

#include <array>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/membership.hpp"
#include "draftgraph/rank_group.hpp"
#include "environment.hpp"
#include "ranks/socket.hpp"

namespace draftgraph {
namespace {

struct Variables {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_size;
};

// torchrun comes first, since mpirun may have started it.
constexpr std::array<Variables, 3> kLaunchers{
    {{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
      "OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"}}};

// The same for the processes of one job on one machine, and for no others.
std::string job_name() {
  const std::string named = setting("MASTER_PORT") + setting("TORCHELASTIC_RUN_ID") +
                            setting("TORCHELASTIC_RESTART_COUNT") + setting("PMIX_NAMESPACE");
  return concat("draftgraph ", getuid(), " ",
                named.empty() ? getppid() : std::hash<std::string>()(named));
}

Endpoint meeting_point(bool on_one_machine) {
  if (on_one_machine) return {.local_name = job_name()};
  constexpr int kLastPort = 65535;
  std::optional<int> port = integer_setting("DRAFTGRAPH_PORT", 1, kLastPort);
  if (!port) {
    // The launcher's own store listens at MASTER_PORT.
    port = integer_setting("MASTER_PORT", 1, kLastPort - 1);
    if (port) ++*port;
  }
  if (!port || setting("MASTER_ADDR").empty()) {
    fail(ErrorCode::InvalidInput,
         "ranks that may be on several machines need MASTER_ADDR, the address of rank 0, and "
         "MASTER_PORT or DRAFTGRAPH_PORT");
  }
  return {setting("MASTER_ADDR"), *port};
}

// An all-gather through rank 0.
class Star {
 public:
  Star(Endpoint center, int rank, int world_size, std::chrono::milliseconds deadline)
      : center_(std::move(center)), rank_(rank), world_size_(world_size), deadline_(deadline) {}

  std::vector<std::string> all_gather(const std::string& mine) {
    if (sockets_.empty()) connect();
    const Socket::Limit limit = std::chrono::steady_clock::now() + deadline_;
    std::vector<std::string> all(world_size_, mine);
    if (rank_ != 0) {
      expect(0, sockets_[0].send(mine, limit));
      for (std::string& text : all) text = receive(0, limit);
      return all;
    }
    for (int rank = 1; rank < world_size_; ++rank) all[rank] = receive(rank, limit);
    for (int rank = 1; rank < world_size_; ++rank) {
      for (const std::string& text : all) expect(rank, sockets_[rank].send(text, limit));
    }
    return all;
  }

 private:
  void connect() {
    const Socket::Limit limit = std::chrono::steady_clock::now() + deadline_;
    const std::string password = concat("draftgraph group of ", world_size_);
    std::vector<Socket> sockets(world_size_);
    if (rank_ == 0) {
      answer_ranks(Socket::listen(center_), password, 1, sockets, limit);
    } else {
      sockets[0] = call_rank(0, center_, password, rank_, limit);
    }
    sockets_ = std::move(sockets);
  }

  std::string receive(int from, Socket::Limit limit) const {
    const std::optional<std::string> text = sockets_[from].receive(limit);
    expect(from, text.has_value());
    return text.value_or("");
  }

  void expect(int peer, bool answered) const {
    if (answered) return;
    throw Error(ErrorCode::PeerFailure,
                concat("rank ", peer, " gave rank ", rank_, " no answer at ", center_.text(),
                       " while the group was forming; check that all ", world_size_,
                       " ranks are running, each with a number of its own"),
                peer);
  }

  Endpoint center_;
  int rank_;
  int world_size_;
  std::chrono::milliseconds deadline_;
  std::vector<Socket> sockets_;
};

}  // namespace

std::optional<Membership> membership_from_launcher(const Deadlines& deadlines) {
  for (const Variables& names : kLaunchers) {
    if (setting(names.rank).empty()) continue;
    const std::optional<int> size = integer_setting(names.world_size, 1, RankGroup::kMaxRanks);
    if (!size) continue;
    const int rank = integer_setting(names.rank, 0, *size - 1).value_or(0);
    const bool on_one_machine = *size == 1 || integer_setting(names.local_size, 1, *size) == size;
    const auto star =
        std::make_shared<Star>(meeting_point(on_one_machine), rank, *size, deadlines.host);
    return Membership{rank, *size, integer_setting(names.local_rank, 0, *size - 1).value_or(rank),
                      [star](const std::string& mine) { return star->all_gather(mine); }};
  }
  return {};
}

}  // namespace draftgraph
