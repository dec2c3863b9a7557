// Carries letters between ranks, in order, and never blocks the sender.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "draftgraph/error.hpp"

namespace draftgraph {

// What one rank brings to a rendezvous.
struct Message {
  std::string choice;  // what it is about to do, such as "to pass a barrier"
  std::string note;
  std::optional<Error> failure;
  std::shared_ptr<void> attachment;  // arrives only within a process
};

struct Letter {
  enum class Kind : std::uint8_t {
    Message,
    Abort,      // with a failure
    Heartbeat,  // may be dropped while the peer is not reading
    Left,       // the peer closed its post in good order
    Lost,       // its connection broke
  };

  Kind kind = Kind::Message;
  std::uint64_t number = 0;  // its meaning is up to the post's user
  Message message;
  int from = 0;  // set on arrival
};

// One rank's end. One thread uses it at a time.
class Post {
 public:
  virtual ~Post() = default;

  virtual void send_to_peers(const Letter& letter) = 0;
  // What has arrived so far.
  virtual std::vector<Letter> collect() = 0;
  // Returns false if `limit` passed with nothing to collect. `awaited` is a rank, for reports.
  virtual bool wait(std::chrono::nanoseconds limit, int awaited) = 0;
  // Whether anything that was sent has yet to leave this process. wait() moves it on.
  virtual bool is_sending() const { return false; }
};

// For ranks that are threads of one process, by index. `deadline` is their waits' longest limit.
std::vector<std::unique_ptr<Post>> make_thread_posts(int world_size,
                                                     std::chrono::nanoseconds deadline);

}  // namespace draftgraph
