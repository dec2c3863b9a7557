#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "draftgraph/buffer.hpp"
#include "draftgraph/launch.hpp"

namespace draftgraph {

class Rank;
class Recorder;

// Work for one rank, written once and then primed, run eagerly or captured.
using Step = std::function<void(Recorder&)>;

// Returns to the rank's pool all scratch that was taken during its lifetime.
class ScratchScope {
 public:
  explicit ScratchScope(Rank& rank);
  ~ScratchScope();
  ScratchScope(const ScratchScope&) = delete;
  ScratchScope& operator=(const ScratchScope&) = delete;

 private:
  Rank& rank_;
  std::size_t mark_;
};

// The way ops reach a stream. Each launch is checked against this thread's capture intent first:
// with none it must run eagerly, and with one it must be captured.
class Recorder {
 public:
  explicit Recorder(Rank& rank);
  // The caller orders `stream` against the rank's other work, with which it shares scratch.
  Recorder(Rank& rank, StreamView stream);

  Rank& rank() const noexcept { return rank_; }

  void launch(const Launch& launch);
  // One op over several ranks: checks every launch before it makes the first.
  static void launch_each(std::span<Recorder* const> recorders, std::span<const Launch> launches);

  // Undefined contents, valid until the innermost ScratchScope or this recorder ends. All of a
  // rank's steps share one pool, so nothing in it survives from one step to the next.
  Buffer scratch(std::size_t bytes);

 private:
  friend class Rank;
  void check(const Launch& launch, std::span<const int> op_ranks) const;
  void submit(const Launch& launch);

  Rank& rank_;
  StreamView stream_;
  ScratchScope scratch_;
  bool priming_ = false;
};

}  // namespace draftgraph
