// What a Communicator asks of a backend: NCCL, the model of it, or host copies between processes.
#pragma once

#include <atomic>

#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/rank.hpp"
#include "ranks/post.hpp"

namespace draftgraph {

struct Collective {
  enum class Kind : std::uint8_t { AllReduce, AllGather };

  std::shared_ptr<Collectives> collectives;
  Kind kind = Kind::AllReduce;
  Buffer from;
  Buffer to;
  bool connects = false;  // the first of its size, whose start may take long
};

Launch make_launch(const Collective& collective);

struct CollectiveSetup {
  std::shared_ptr<Driver> driver;
  int rank = 0;
  int world_size = 1;
  int device = 0;
  Deadlines deadlines;
  WaitStatus status;
  std::optional<LentNccl> lent;
  StreamView stream;  // the rank's, for use only while the end is made
};

// For a capture that has waited in NCCL until its deadline.
inline constexpr const char* kCaptureTogether =
    "with NVLS, NCCL waits for its peers while a collective is captured; capture on all ranks at "
    "once, as capture_together does, or set NCCL_GRAPH_REGISTER=0";

// One rank's end.
class Collectives {
 public:
  explicit Collectives(CollectiveSetup setup) : setup_(std::move(setup)) {}
  virtual ~Collectives() = default;
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;

  // What the other ranks need in order to join.
  virtual Message offer() { return {}; }
  // Collective. `post` is this end's own. It calls `keep_waiting`, which may throw, while it waits.
  virtual void join(const std::vector<Message>& offers, std::unique_ptr<Post> post,
                    const std::function<void()>& keep_waiting) = 0;
  virtual void enqueue(StreamView stream, const Collective& collective) = 0;
  // Whether a collective is still waiting, past its deadline.
  virtual bool is_overdue() const { return false; }
  // Every rank is about to capture the same step, whatever each has captured or dropped before.
  virtual void begin_joint_capture() {}
  // With every rank's stream empty.
  virtual void reset() {}

  // Any thread may call these.
  void abort() noexcept;
  void check_usable() const;

 protected:
  virtual void end_waits() noexcept {}

  CollectiveSetup setup_;

 private:
  std::atomic<bool> aborted_ = false;
};

// For virtual devices in separate processes, which no model of NCCL can span.
std::shared_ptr<Collectives> make_host_collectives(const CollectiveSetup& setup);

}  // namespace draftgraph
