#include "ranks/introduction.hpp"

#include <poll.h>

#include <algorithm>
#include <deque>
#include <map>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Callers that have not spoken yet are kept side by side, so that a silent one holds up no rank.
class Callers {
 public:
  explicit Callers(const Socket& listener) : listener_(listener) {}

  // The next that has sent something. Closed if none has by `limit`.
  Socket next_to_speak(Socket::Limit limit) {
    constexpr std::size_t kMostSilent = 256;
    while (Clock::now() < limit) {
      std::vector<pollfd> watched;
      watched.reserve(silent_.size() + 1);
      for (const Socket& caller : silent_) watched.push_back({caller.descriptor(), POLLIN, 0});
      watched.push_back({listener_.descriptor(), POLLIN, 0});
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(limit - Clock::now());
      if (poll(watched.data(), watched.size(), static_cast<int>(std::max(left, 0ms).count())) <= 0)
        continue;
      const auto ready =
          silent_.begin() + (std::ranges::find_if(watched, &pollfd::revents) - watched.begin());
      if (ready != silent_.end()) {
        Socket caller = std::move(*ready);
        silent_.erase(ready);
        return caller;
      }
      Socket caller = listener_.accept(Clock::now() + 10ms);
      if (caller.is_open() && caller.may_be_same_user()) silent_.push_back(std::move(caller));
      if (silent_.size() > kMostSilent) silent_.pop_front();
    }
    return {};
  }

 private:
  const Socket& listener_;
  std::deque<Socket> silent_;
};

}  // namespace

Socket call_rank(int rank, const Endpoint& at, const std::string& token, int own_rank,
                 Socket::Limit limit) {
  Socket socket = Socket::connect(at, limit);
  if (socket.is_open() && !socket.may_be_same_user())
    fail(ErrorCode::PeerFailure, "another user's process is listening at ", at.text());
  if (socket.is_open() && socket.send(concat(token, " ", own_rank), limit)) return socket;
  throw Error(ErrorCode::Timeout,
              concat("rank ", own_rank, " could not reach rank ", rank, " at ", at.text(),
                     " before the deadline; check that it is running, and that the address is "
                     "one that this machine can reach"),
              rank);
}

void answer_ranks(const Socket& listener, const std::string& token, int first,
                  std::vector<Socket>& sockets, Socket::Limit limit) {
  std::map<std::string, int> expected;
  for (int rank = first; rank < std::ssize(sockets); ++rank) {
    expected[concat(token, " ", rank)] = rank;
  }
  for (Callers callers(listener); !expected.empty();) {
    Socket caller = callers.next_to_speak(limit);
    if (!caller.is_open()) {
      const int missing = expected.begin()->second;
      throw Error(ErrorCode::Timeout,
                  concat("rank ", missing, " of ", sockets.size(), " did not connect to rank ",
                         first - 1, " at ", listener.place().text(),
                         " before the deadline; check that it is running, can reach that address, "
                         "and has the same world size and token"),
                  missing);
    }
    // A rank sends its few bytes in one piece.
    const auto known = expected.extract(caller.receive(Clock::now() + 100ms).value_or(""));
    if (known) sockets[known.mapped()] = std::move(caller);
  }
}

}  // namespace draftgraph
