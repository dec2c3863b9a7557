#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "draftgraph/buffer.hpp"

namespace draftgraph {

// How ranks agree: a host all-gather that names a rank instead of waiting for it for ever.
class Rendezvous {
 public:
  struct Message {
    std::string text;
    Buffer buffer;  // a handle to the sender's memory, not a copy of it
  };

  virtual ~Rendezvous() = default;

  // Returns every rank's message, by index. Throws Timeout when a missing rank has been silent for
  // the deadline, and PeerFailure once any rank has aborted.
  virtual std::vector<Message> all_gather(int rank, Message message) = 0;
  // Tells waiting ranks that this one is slow rather than dead.
  virtual void heartbeat(int rank) = 0;
  virtual void abort(int rank, const std::string& reason) = 0;
  // Forgets a failure. No rank may be inside all_gather().
  virtual void reset() = 0;
};

// For ranks that are threads of one process.
std::shared_ptr<Rendezvous> make_in_process_rendezvous(int world_size,
                                                       std::chrono::milliseconds deadline);

}  // namespace draftgraph
