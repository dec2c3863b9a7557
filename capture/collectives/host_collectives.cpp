#include <cstring>

#include "collectives/collectives.hpp"
#include "ranks/rendezvous.hpp"

namespace draftgraph {
namespace {

void combine(Collective::Kind kind, const std::vector<Message>& ranks, std::byte* to) {
  const std::size_t bytes = ranks.front().note.size();
  if (kind == Collective::Kind::AllGather) {
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      std::memcpy(to + rank * bytes, ranks[rank].note.data(), bytes);
    }
    return;
  }
  std::vector<float> sums(bytes / sizeof(float));
  std::vector<float> share(sums.size());
  for (const Message& rank : ranks) {
    std::memcpy(share.data(), rank.note.data(), bytes);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += share[i];
  }
  std::memcpy(to, sums.data(), bytes);
}

// What the steps need. They may still be queued when the Collectives go.
struct Channel {
  Rendezvous rendezvous;
  std::uint32_t* status;
  std::uint32_t* device_status;
  int rank;

  void run(Collective::Kind kind, const char* from, std::size_t bytes, std::byte* to) {
    if (*status != 0) return;
    try {
      const std::vector<Message> ranks =
          rendezvous.all_gather({"for a collective", std::string(from, bytes)});
      for (int peer = 0; peer < std::ssize(ranks); ++peer) {
        if (ranks[peer].note.size() != bytes) return give_up(peer);
      }
      combine(kind, ranks, to);
    } catch (const Error& error) {
      give_up(error.culprit().value_or(rank));
    }
  }
  void give_up(int peer) const { *device_status = *status = peer + 1; }
};

// Its twins block, which is harmless with one rank in the process.
class HostCollectives final : public Collectives {
 public:
  using Collectives::Collectives;

  void join(const std::vector<Message>& /*offers*/, std::unique_ptr<Post> post,
            const std::function<void()>& /*keep_waiting*/) override {
    channel_ = std::make_shared<Channel>(
        Channel{{setup_.rank, setup_.world_size, setup_.deadlines.device, std::move(post)},
                setup_.status.pinned.data<std::uint32_t>(),
                setup_.status.on_device.data<std::uint32_t>(),
                setup_.rank});
  }

  void enqueue(StreamView stream, const Collective& collective) override {
    Launch launch = make_launch(collective);
    launch.collective = nullptr;
    launch.declare(setup_.status.pinned, AccessMode::Exchange);
    launch.cpu = {Compute{[channel = channel_, kind = collective.kind,
                           from = collective.from.data<char>(), bytes = collective.from.size(),
                           to = collective.to.data()] { channel->run(kind, from, bytes, to); }}};
    setup_.driver->launch(stream, launch);
  }

  void reset() override { channel_->rendezvous.enter_era(channel_->rendezvous.era() + 1); }

 private:
  std::shared_ptr<Channel> channel_;
};

}  // namespace

std::shared_ptr<Collectives> make_host_collectives(const CollectiveSetup& setup) {
  return std::make_shared<HostCollectives>(setup);
}

}  // namespace draftgraph
