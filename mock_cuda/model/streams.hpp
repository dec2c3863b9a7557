#pragma once

#include "model/objects.hpp"

namespace draftgraph::mock {

class Model;

// Streams, and the order that the legacy stream imposes on them.
class Streams {
 public:
  // Handles that need no creating, with CUDA's values. Null means the legacy stream too.
  static constexpr std::uintptr_t kLegacyHandle = 1;
  static constexpr std::uintptr_t kPerThreadHandle = 2;

  explicit Streams(Model& model);

  Handle create(int device, bool blocking, int priority = 0);
  void destroy(Call& call, Handle handle);
  void destroy_all_on(Call& call, int device);

  // Only looks the stream up.
  StreamPtr find(HostThread& thread, Handle handle);
  // Also refuses what no call may do with it now. `breach` is how a refusal is explained.
  StreamPtr use(Call& call, Handle handle, rules::Breach breach = rules::Breach::UnsafeCall);
  StreamPtr use_for_work(Call& call, Handle handle) {
    return use(call, handle, rules::Breach::LegacyWork);
  }

  // Adds the work to the stream's capture, or queues it.
  void enqueue(Call& call, Stream& stream, WorkPtr work);
  // Below capture: queues a job behind whatever the legacy stream makes it wait for.
  void submit(Call& call, Stream& stream, Job job);
  void submit(Call& call, const LanePtr& lane, Job job);
  // Reports going on with a stream that a non-blocking communicator may still be adding to.
  void check_polled(Call& call, Stream& stream);

  void synchronize(Call& call, Handle handle);
  bool query(Call& call, Handle handle);
  // Waits with none of a call's checks.
  void finish(Call& call, Stream& stream);
  void finish_device(Call& call, int device);
  std::size_t count() const { return streams_.size(); }

 private:
  struct Device {
    StreamPtr legacy;
    // The ends of the blocking streams that have had work since the legacy stream last did.
    std::map<int, MarkPtr> ahead_of_legacy;
  };

  static StreamPtr make(int device, int number, bool blocking);
  std::vector<MarkPtr> implicit_waits(const Stream& stream);
  std::vector<MarkPtr> ends_of(const Stream& stream);
  StreamPtr use_to_wait(Call& call, Handle handle);

  Model& model_;
  Registry<Stream> streams_{1, Status::InvalidHandle};
  std::vector<Device> devices_;
  int count_ = 0;
};

}  // namespace draftgraph::mock
