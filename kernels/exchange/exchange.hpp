// One-shot pushes between ranks: the host's side, and the twin. exchange/exchange.cuh is the
// kernels'.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/portable.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// A channel carries 16 bytes from each lane of one warp.
inline constexpr int kChannelWords = 128;

// How long a kernel waits, and where it says that it gave up.
struct Deadline {
  std::uint32_t* status = nullptr;  // these two are the rank's WaitStatus
  std::uint32_t* device_status = nullptr;
  std::uint64_t nanoseconds = 0;
};
inline constexpr std::uint32_t kOwnBlocksMissing = WaitStatus::kOwnBlocksMissing;

// An exchange as a kernel argument. The default one has no peers.
struct Mailbox {
  std::uint64_t* const* inboxes = nullptr;  // by rank; each is [2][world_size][channels][words]
  std::uint32_t* epochs = nullptr;          // by channel: the exchanges made on it so far
  Deadline deadline;
  int rank = 0;
  int world_size = 1;
  int channels = 0;

  DRAFTGRAPH_PORTABLE bool has_peers() const { return world_size > 1; }

  // Where `source`'s message of `epoch` starts in any rank's inbox.
  DRAFTGRAPH_PORTABLE std::size_t slot(std::uint32_t epoch, int source, int channel) const {
    return ((static_cast<std::size_t>(epoch % 2) * world_size + source) * channels + channel) *
           kChannelWords;
  }
};

// Every rank's message, by index.
template <typename T>
using Gathered = std::vector<std::span<const T>>;

class PeerExchange {
 public:
  // It has no peers until connect().
  explicit PeerExchange(Rank& rank);

  // Collective. Maps inboxes of `channels` channels, or throws as Rank::share() does.
  void connect(int channels);
  void disconnect();
  bool has_peers() const noexcept { return mailbox_.has_peers(); }

  // Declares that `launch` sends `bytes` to each peer, on the first `channels` channels.
  Mailbox open(Launch& launch, int channels, std::size_t bytes) const;

  // Declares that `launch` may give up a wait, `grace` later than one for a peer.
  Deadline open_deadline(Launch& launch, std::chrono::nanoseconds grace = {}) const;

  // The twin: appends steps that push produce()'s `count` values to every rank, wait for theirs,
  // and hand them all to consume().
  template <typename T>
  void all_gather_on_cpu(Launch& launch, std::size_t count,
                         const std::function<void(std::span<T>)>& produce,
                         const std::function<void(const Gathered<T>&)>& consume) const {
    append_all_gather(
        launch, count * sizeof(T), [=](void* mine) { produce({static_cast<T*>(mine), count}); },
        [=](std::span<const void* const> messages) {
          Gathered<T> gathered;
          for (const void* message : messages) {
            gathered.emplace_back(static_cast<const T*>(message), count);
          }
          consume(gathered);
        });
  }

  const WaitStatus& status() const noexcept { return status_; }

 private:
  void append_all_gather(Launch& launch, std::size_t bytes,
                         const std::function<void(void*)>& produce,
                         const std::function<void(std::span<const void* const>)>& consume) const;

  Rank& rank_;
  WaitStatus status_;
  Mailbox mailbox_;
  Buffer epochs_;
  Buffer inbox_table_;
  std::vector<Buffer> inboxes_;
  std::vector<Buffer> arrivals_;  // by rank, a count for each sender; only the twin signals
};

}  // namespace draftgraph::kernels
