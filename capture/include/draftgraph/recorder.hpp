#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "draftgraph/buffer.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/handles.hpp"
#include "draftgraph/launch.hpp"

namespace draftgraph {

class Rank;
class Recorder;

// Work for one rank, written once and then primed, run eagerly or captured.
using Step = std::function<void(Recorder&)>;

// Returns to the rank's pool all scratch that was taken during its lifetime.
class DRAFTGRAPH_API ScratchScope {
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
class DRAFTGRAPH_API Recorder {
 public:
  explicit Recorder(Rank& rank);
  // The caller orders `stream` against the rank's other work, with which it shares scratch.
  Recorder(Rank& rank, StreamView stream);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  Rank& rank() const noexcept { return rank_; }

  StreamView stream() const noexcept { return stream_; }

  void launch(const Launch& launch);
  // Somebody else's code, such as a cuBLAS call. `enqueue` must put work on the stream that it is
  // given. The CPU model checks the launch but does not call it, so its outputs are undefined
  // there.
  void launch(const std::string& name, std::vector<Access> buffers,
              std::function<void(StreamView)> enqueue);
  // Only checks an op that somebody else is about to put on this stream, as launch() would.
  void expect_op(const std::string& name) const;
  // One op over several ranks: checks every launch before it makes the first.
  static void launch_each(std::span<Recorder* const> recorders, std::span<const Launch> launches);

  // Order two recorders' streams. In a capture, waiting makes this stream a fork, which has to be
  // joined again the same way.
  void record(const Event& event);
  void wait(const Event& event);

  // Undefined contents, valid until the innermost ScratchScope or this recorder ends. All of a
  // rank's steps share one pool, so no other step may use it, and it cannot be downloaded.
  Buffer scratch(std::size_t bytes);

 private:
  CaptureState check(const Launch& launch, std::span<const int> op_ranks) const;
  void submit(const Launch& launch, const CaptureState& before);
  void submit_captured(const Launch& launch, const CaptureState& before);

  Rank& rank_;
  StreamView stream_;
  ScratchScope scratch_;
  bool has_launched_eagerly_ = false;
};

}  // namespace draftgraph
