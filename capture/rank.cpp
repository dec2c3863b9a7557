#include "draftgraph/rank.hpp"

#include <map>
#include <sstream>

#include "draftgraph/error.hpp"
#include "scratch_pool.hpp"
#include "thread_state.hpp"

namespace draftgraph {

Rank::Rank(std::shared_ptr<Driver> driver, std::shared_ptr<Rendezvous> rendezvous,
           const RankPlacement& placement)
    : driver_(std::move(driver)),
      rendezvous_(std::move(rendezvous)),
      placement_(placement),
      device_info_(driver_->device_info(placement.device)),
      stream_(driver_, placement.device),
      scratch_(std::make_unique<ScratchPool>(*this)),
      graphs_(*this) {}

Rank::~Rank() = default;

std::size_t Rank::scratch_bytes() const noexcept { return scratch_->size(); }

Buffer Rank::allocate(std::size_t bytes, MemoryKind kind) {
  Buffer buffer = Buffer::allocate(driver_, device(), bytes, kind);
  if (bytes > 0) driver_->zero(stream(), buffer.data(), bytes);
  synchronize();
  return buffer;
}

void Rank::upload(const Buffer& to, std::span<const std::byte> from) {
  refuse_during_capture("an upload");
  if (from.empty()) return;
  driver_->copy(stream(), to.slice(0, from.size()).data(), from.data(), from.size());
  synchronize();
}

void Rank::download(std::span<std::byte> to, const Buffer& from) {
  refuse_during_capture("a download");
  if (to.empty()) return;
  // A pageable copy blocks inside CUDA, where it could hold up a peer that the stream waits for.
  synchronize();
  driver_->copy(stream(), to.data(), from.slice(0, to.size()).data(), to.size());
  synchronize();
}

void Rank::synchronize() {
  refuse_during_capture("synchronizing");
  driver_->synchronize(stream());
  rendezvous_->heartbeat(index());
}

void Rank::prime(const Step& step) {
  refuse_during_capture("priming");
  {
    Recorder recorder(*this);
    recorder.priming_ = true;
    step(recorder);
  }
  synchronize();

  std::string variants;
  for (const std::string& variant : primed_here_) variants += variant + '\n';
  std::map<std::string, int> ranks_with;
  for (const Rendezvous::Message& message : rendezvous_->all_gather(index(), {variants})) {
    std::istringstream lines(message.text);
    for (std::string variant; std::getline(lines, variant);) {
      if (++ranks_with[variant] == world_size()) primed_everywhere_.insert(variant);
    }
  }
}

std::vector<Buffer> Rank::share(const Buffer& mine) {
  refuse_during_capture("sharing a buffer");
  std::vector<Buffer> buffers;
  for (const Rendezvous::Message& message : rendezvous_->all_gather(index(), {.buffer = mine})) {
    const Buffer& theirs = message.buffer;
    if (!theirs.empty() && theirs.device() != device())
      driver_->map_peer(device(), theirs.device());
    buffers.push_back(theirs);
  }
  return buffers;
}

void Rank::barrier() {
  refuse_during_capture("a barrier");
  rendezvous_->all_gather(index(), {});
}

}  // namespace draftgraph
