#pragma once

#include <chrono>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "draftgraph/buffer.hpp"
#include "draftgraph/graph_cache.hpp"
#include "draftgraph/handles.hpp"
#include "draftgraph/recorder.hpp"
#include "draftgraph/rendezvous.hpp"

namespace draftgraph {

class ScratchPool;

struct RankPlacement {
  int index = 0;
  int world_size = 1;
  int device = 0;
  // The SMs that its persistent and waiting kernels may hold. Give a rank all of its card's, unless
  // others share that card: any fewer also rules out cuBLASLt.
  int sm_budget = 1;
  // How long a kernel waits for a peer.
  std::chrono::milliseconds device_deadline{};
};

// One shard's place in the world, with its own capture stream. One thread uses it at a time.
// Calls marked collective return when every rank has made them.
class Rank {
 public:
  Rank(std::shared_ptr<Driver> driver, std::shared_ptr<Rendezvous> rendezvous,
       const RankPlacement& placement);
  ~Rank();
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  int index() const noexcept { return placement_.index; }
  int world_size() const noexcept { return placement_.world_size; }
  int device() const noexcept { return placement_.device; }
  int sm_budget() const noexcept { return placement_.sm_budget; }
  bool shares_device() const noexcept { return sm_budget() < device_info_.sm_count; }
  std::chrono::milliseconds device_deadline() const noexcept { return placement_.device_deadline; }
  const DeviceInfo& device_info() const noexcept { return device_info_; }
  const std::shared_ptr<Driver>& driver() const noexcept { return driver_; }
  StreamView stream() const noexcept { return stream_.view(); }
  GraphCache& graphs() noexcept { return graphs_; }
  // What the hungriest step primed so far needs.
  std::size_t scratch_bytes() const noexcept;

  // These wait for the rank's stream, so they are refused during capture. New memory is zeroed.
  Buffer allocate(std::size_t bytes, MemoryKind kind = MemoryKind::Device);
  void upload(const Buffer& to, std::span<const std::byte> from);
  void download(std::span<std::byte> to, const Buffer& from);
  void synchronize();

  template <typename T>
  Buffer allocate_copy(const std::vector<T>& values) {
    Buffer buffer = allocate(values.size() * sizeof(T));
    upload(buffer, std::as_bytes(std::span(values)));
    return buffer;
  }

  // Collective. Walks `step` without running it, loading its kernels and growing the scratch pool.
  // Doing either on first use could deadlock against a peer that is already waiting on the device.
  void prime(const Step& step);
  // Collective. Returns every rank's buffer, by index, mapped for this rank's kernels.
  std::vector<Buffer> share(const Buffer& mine);
  // Collective.
  void barrier();

 private:
  friend class Recorder;
  friend class ScratchScope;

  std::shared_ptr<Driver> driver_;
  std::shared_ptr<Rendezvous> rendezvous_;
  RankPlacement placement_;
  DeviceInfo device_info_;
  Stream stream_;
  std::unique_ptr<ScratchPool> scratch_;
  GraphCache graphs_;
  std::set<std::string> primed_here_;
  std::set<std::string> primed_everywhere_;
};

}  // namespace draftgraph
