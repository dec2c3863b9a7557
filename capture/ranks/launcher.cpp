// Forms a group of the processes that a launcher has started.
#include <memory>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/membership.hpp"
#include "environment.hpp"
#include "ranks/introduction.hpp"
#include "ranks/launched_job.hpp"

namespace draftgraph {
namespace {

// An all-gather through rank 0.
class Star {
 public:
  Star(const LaunchedJob& job, std::chrono::milliseconds deadline)
      : center_(job.meeting_point),
        token_(job.token),
        rank_(job.rank),
        world_size_(job.world_size),
        deadline_(deadline) {}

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
    std::vector<Socket> sockets(world_size_);
    if (rank_ == 0) {
      // Behind a NAT or a service's name, the address that the others call is not this machine's.
      Endpoint own = center_;
      if (const std::string address = setting("DRAFTGRAPH_ADDRESS"); !address.empty())
        own.host = address;
      answer_ranks(Socket::listen(own), token_, 1, sockets, limit);
    } else {
      sockets[0] = call_rank(0, center_, token_, rank_, limit);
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
    throw Error(
        ErrorCode::PeerFailure,
        concat("rank ", peer, " gave rank ", rank_, " no answer at ", center_.text(),
               " while the group was forming; check that all ", world_size_,
               " ranks are running, each with a number of its own and the same DRAFTGRAPH_TOKEN"),
        peer);
  }

  Endpoint center_;
  std::string token_;
  int rank_;
  int world_size_;
  std::chrono::milliseconds deadline_;
  std::vector<Socket> sockets_;
};

}  // namespace

std::optional<Membership> membership_from_launcher(const Deadlines& deadlines) {
  const std::optional<LaunchedJob> job = find_launched_job();
  if (!job) return {};
  const auto star = std::make_shared<Star>(*job, deadlines.host);
  return Membership{job->rank, job->world_size, job->local_rank,
                    [star](const std::string& mine) { return star->all_gather(mine); }};
}

}  // namespace draftgraph
