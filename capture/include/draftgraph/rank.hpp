#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "draftgraph/buffer.hpp"
#include "draftgraph/communicator.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/graph_cache.hpp"
#include "draftgraph/group_settings.hpp"
#include "draftgraph/handles.hpp"
#include "draftgraph/memory_use.hpp"
#include "draftgraph/recorder.hpp"

namespace draftgraph {

struct RankSetup;
struct RankState;

// One shard's place in the world, with its own capture stream. One thread uses it at a time.
// Calls marked collective return when every rank has made them, and are refused on all ranks if one
// makes another.
class DRAFTGRAPH_API Rank : public std::enable_shared_from_this<Rank> {
 public:
  explicit Rank(RankSetup setup);  // for RankGroup
  ~Rank();
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  int index() const noexcept;
  int world_size() const noexcept;
  int device() const noexcept;
  // The SMs that its persistent and waiting kernels may hold: its card's, less
  // TransportOptions::spare_sms, and divided among the ranks on that card.
  int sm_budget() const noexcept;
  const Deadlines& deadlines() const noexcept;
  const DeviceInfo& device_info() const noexcept;
  const std::shared_ptr<Driver>& driver() const noexcept;
  StreamView stream() const noexcept;
  GraphCache& graphs() noexcept;
  // The device memory that this rank holds, scratch included and graphs not.
  std::size_t device_bytes() const noexcept;
  // Of its device, so it covers all ranks that are there through the same driver. Any thread may
  // call these two.
  MemoryUse memory_use() const;
  void reset_peak_memory() const;

  // These wait for the device, so they are refused during capture. New memory is zeroed. A wait
  // throws, rather than go on, once the group has failed.
  Buffer allocate(std::size_t bytes, MemoryKind kind = MemoryKind::Device,
                  Purpose purpose = Purpose::Scratch);
  void upload(const Buffer& to, std::span<const std::byte> from);
  void download(std::span<std::byte> to, const Buffer& from);
  void synchronize();
  void synchronize(const Event& event);

  template <typename T>
  Buffer allocate_copy(const std::vector<T>& values, Purpose purpose = Purpose::Scratch) {
    Buffer buffer = allocate(values.size() * sizeof(T), MemoryKind::Device, purpose);
    upload(buffer, std::as_bytes(std::span(values)));
    return buffer;
  }

  // Collective. Walks `step`, loading its kernels, connecting its collectives and growing the
  // scratch pool, and leaves no other trace. Doing any of that on first use could deadlock against
  // a peer that is already waiting on the device. Use the stream that will be captured.
  void prime(const Step& step);
  void prime(const Step& step, StreamView stream);
  // Collective. Runs a primed step eagerly, if it passes the rules and matches on every rank. With
  // peers, `step` is called twice: the first time only to check it.
  void run(const GraphKey& key, const Step& step);

  // Collective.
  void barrier();
  // Collective. Throws unless all ranks give the same `choice`, such as "to admit request 7", and
  // none has given up a wait. Returns every rank's `note`, by index.
  std::vector<std::string> agree(const std::string& choice, const std::string& note = {});
  // Collective. Runs `action`, which is not. If that throws on any rank, all throw the same Error.
  void together(const std::string& choice, const std::function<void()>& action);

  // Collective. Returns every rank's buffer, by index, mapped for this rank's kernels. If any rank
  // cannot map one, all throw Unavailable.
  std::vector<Buffer> share(const Buffer& mine);
  // Collective the first time. If there can be none, all ranks throw Unavailable.
  const Communicator& connect();
  // Null until connect() has succeeded.
  const Communicator* communicator() const noexcept;

  // Throws Timeout or PeerFailure, naming the peer, if a kernel or a collective has given up a
  // wait. Synchronize first.
  void check_status();
  // Collective. After a stall has passed, waits for the rank's stream and clears that. Graphs
  // stay valid. Throws if a rank has died or NCCL had to be aborted.
  void reset();

 private:
  friend RankState& state_of(const Rank& rank) noexcept;
  std::unique_ptr<RankState> state_;
};

}  // namespace draftgraph
