// How the ranks of a group wait for each other and exchange data. All must use the same settings.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace draftgraph {

// Each is from 1 ms to a day.
struct Deadlines {
  std::chrono::milliseconds host{60'000};    // a silent rank at a rendezvous
  std::chrono::milliseconds device{10'000};  // a kernel or a collective waiting for a peer
  // Only an abort ends NCCL's wait, and no graph survives that. So after `device` has passed and
  // been reported, a peer that is still alive gets this long to catch up.
  std::chrono::milliseconds nccl_grace{30'000};
};

enum class Transport : std::uint8_t {
  Auto,  // pushes for small messages if the start-up check passes, and NCCL for the rest
  Peer,  // pushes into peer memory for everything
  Nccl,
};

// A server's own communicator, whose ranks are the group's. It must outlive the group's graphs.
struct LentNccl {
  void* communicator = nullptr;  // an ncclComm_t
  // Called at most once, on a thread of its own, when a collective will never finish. It should
  // call ncclCommAbort, and keep the server from using or destroying the communicator again.
  std::function<void()> abort;
};

struct TransportOptions {
  Transport transport = Transport::Auto;
  // With Auto, a sum goes by NCCL if its copies for all peers come to more bytes than this.
  std::size_t largest_push = std::size_t{2} << 20;
  std::vector<LentNccl> lent;  // none, or one for each rank of this process
  // SMs that the rank's kernels leave free. A collective of yours on another stream needs some, or
  // it and a kernel that waits for a peer can each hold what the other's peer needs. None: 32, or a
  // quarter of a small card, if the rank has peers and a card to itself. 0 is faster, and safe if
  // nothing else on the card waits for another card.
  std::optional<int> spare_sms;
};

}  // namespace draftgraph
