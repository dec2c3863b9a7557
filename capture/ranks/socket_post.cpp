#include "ranks/socket_post.hpp"

#include <poll.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <sstream>
#include <utility>

#include "draftgraph/internal/fail.hpp"
#include "ranks/introduction.hpp"

namespace draftgraph {
namespace {

using Clock = std::chrono::steady_clock;

// Followed by the choice, the note and the failure's text. As with NCCL, all machines must have one
// byte order.
struct Header {
  std::uint64_t number = 0;
  std::uint64_t choice_size = 0;
  std::uint64_t note_size = 0;
  std::uint64_t failure_size = 0;
  std::int64_t kind = 0;
  std::int32_t code = -1;  // none without a failure
  std::int32_t culprit = -1;
};

std::string encode(const Letter& letter) {
  const auto& [choice, note, failure, attachment] = letter.message;
  const std::string reason = failure ? failure->what() : "";
  const Header header{letter.number,
                      choice.size(),
                      note.size(),
                      reason.size(),
                      static_cast<std::int64_t>(letter.kind),
                      failure ? static_cast<std::int32_t>(failure->code()) : -1,
                      failure ? failure->culprit().value_or(-1) : -1};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header))
      .append(choice)
      .append(note)
      .append(reason);
}

// Takes the first letter off `bytes`, if all of it is there.
std::optional<Letter> decode(std::string_view& bytes) {
  Header header;
  if (bytes.size() < sizeof(header)) return {};
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (bytes.size() - sizeof(header) < header.choice_size + header.note_size + header.failure_size) {
    return {};
  }
  bytes.remove_prefix(sizeof(header));
  const auto take = [&](std::size_t size) {
    return std::string(std::exchange(bytes, bytes.substr(size)).substr(0, size));
  };
  Letter letter{static_cast<Letter::Kind>(header.kind),
                header.number,
                {take(header.choice_size), take(header.note_size)}};
  if (header.code >= 0) {
    letter.message.failure.emplace(
        static_cast<ErrorCode>(header.code), take(header.failure_size),
        header.culprit < 0 ? std::nullopt : std::optional(header.culprit));
  }
  return letter;
}

class SocketPost final : public Post {
 public:
  explicit SocketPost(std::vector<Socket> sockets) {
    for (Socket& socket : sockets) lines_.push_back({std::move(socket)});
  }

  // Closing a socket with unread bytes would reset it, which can lose what was sent last.
  ~SocketPost() override {
    try {
      send_to_peers({Letter::Kind::Left});
      collect();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the peers then see a broken connection
    }
  }
  SocketPost(const SocketPost&) = delete;
  SocketPost& operator=(const SocketPost&) = delete;

  void send_to_peers(const Letter& letter) override {
    const std::string bytes = encode(letter);
    for (Line& line : lines_) {
      if (!line.socket.is_open()) continue;
      if (line.unsent.empty() || letter.kind != Letter::Kind::Heartbeat) line.unsent += bytes;
      line.flush();
    }
  }

  std::vector<Letter> collect() override {
    std::vector<Letter> letters;
    for (int rank = 0; rank < std::ssize(lines_); ++rank) {
      Line& line = lines_[rank];
      if (!line.socket.is_open()) continue;
      line.flush();
      std::optional<std::size_t> count;
      do {
        count = line.socket.read_some(line.unread, std::string::npos);
      } while (count > 0);
      std::string_view rest = line.unread;
      while (std::optional<Letter> letter = decode(rest)) {
        letters.emplace_back(std::move(*letter)).from = rank;
      }
      line.unread.erase(0, line.unread.size() - rest.size());
      if (count) continue;
      letters.push_back({.kind = Letter::Kind::Lost, .from = rank});
      line = {};
    }
    return letters;
  }

  bool wait(std::chrono::nanoseconds limit, int /*awaited*/) override {
    std::vector<pollfd> watched;
    watched.reserve(lines_.size());
    for (const Line& line : lines_) {
      const auto events = static_cast<short>(line.unsent.empty() ? POLLIN : POLLIN | POLLOUT);
      watched.push_back({line.socket.descriptor(), events, 0});
    }
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
    // A signal only makes the caller look again.
    return poll(watched.data(), watched.size(), static_cast<int>(std::max(milliseconds, 0L))) != 0;
  }

  bool is_sending() const override {
    return std::ranges::any_of(lines_, [](const Line& line) { return !line.unsent.empty(); });
  }

 private:
  struct Line {
    Socket socket;
    std::string unsent;
    std::string unread;

    // A broken line is reported by the read that follows.
    void flush() {
      if (!unsent.empty()) unsent.erase(0, socket.write_some(unsent).value_or(unsent.size()));
    }
  };

  std::vector<Line> lines_;  // by rank
};

std::vector<std::string> gather(const Membership& membership, const std::string& mine) {
  std::vector<std::string> all = membership.all_gather(mine);
  if (std::ssize(all) != membership.world_size || all[membership.rank] != mine) {
    fail(ErrorCode::InvalidInput, "rank ", membership.rank, ": the all-gather must return the ",
         membership.world_size, " ranks' bytes unchanged, in rank order");
  }
  return all;
}

std::string random_password() {
  std::random_device random;
  return concat(std::hex, random(), random(), random(), random());
}

}  // namespace

std::unique_ptr<Post> connect_processes(const Membership& membership,
                                        std::chrono::milliseconds deadline) {
  const std::vector<std::string> machines = gather(membership, machine_identity());
  const bool is_one_machine = std::ranges::count(machines, machines[0]) == std::ssize(machines);
  std::string host = membership.address;
  if (host.empty()) host = is_one_machine ? "127.0.0.1" : host_name();
  const Socket listener = Socket::listen({host});
  // Peers are given its number, since they might look the name up as another of its addresses.
  const Endpoint own = listener.place();
  const std::string password = random_password();
  const std::vector<std::string> cards =
      gather(membership, concat(own.host, ' ', own.port, ' ', password));
  if (!is_one_machine && membership.address.empty() && listener.is_on_loopback()) {
    fail(ErrorCode::InvalidInput, "rank ", membership.rank, ": this machine's name, ", host,
         ", stands for ", own.host,
         ", which the others cannot reach; set DRAFTGRAPH_ADDRESS to an address that they can");
  }

  const Socket::Limit limit = Clock::now() + deadline;
  std::vector<Socket> sockets(membership.world_size);
  for (int rank = 0; rank < membership.rank; ++rank) {
    Endpoint at;
    std::string its_password;
    std::istringstream(cards[rank]) >> at.host >> at.port >> its_password;
    sockets[rank] = call_rank(rank, at, its_password, membership.rank, limit);
  }
  answer_ranks(listener, password, membership.rank + 1, sockets, limit);
  return std::make_unique<SocketPost>(std::move(sockets));
}

}  // namespace draftgraph
