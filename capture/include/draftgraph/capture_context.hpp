#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/handles.hpp"
#include "draftgraph/recorder.hpp"

namespace draftgraph {

class Rank;

// This thread's intent to capture some ranks. While it lives, every op must be for exactly those
// ranks and must land in a capture on each one's own device.
class DRAFTGRAPH_API CaptureContext {
 public:
  explicit CaptureContext(Rank& rank);
  explicit CaptureContext(std::vector<Rank*> ranks);
  ~CaptureContext();
  CaptureContext(const CaptureContext&) = delete;
  CaptureContext& operator=(const CaptureContext&) = delete;

  // Whether the calling thread holds an intent.
  static bool active() noexcept;

  // Captures what `body` launches, given one stream for each declared rank. The captures are always
  // ended, also when `body` throws. A refused call fails the capture even if `body` catches the
  // error, because the graph would be missing work.
  std::vector<Graph> capture(std::span<const StreamView> streams,
                             const std::function<void()>& body);
  Graph capture(StreamView stream, const std::function<void()>& body);

 private:
  std::vector<Rank*> ranks_;
};

// This thread's intent to record into a capture that the caller began on `stream`, under the same
// rules as in one of ours. The caller's graph then keeps the launches' buffers alive. After an
// error it lacks work, so the caller must end the capture and drop the graph.
class DRAFTGRAPH_API Adoption {
 public:
  Adoption(Rank& rank, StreamView stream);
  ~Adoption();
  Adoption(const Adoption&) = delete;
  Adoption& operator=(const Adoption&) = delete;

  // Throws if any launch was refused meanwhile, even one whose error was caught.
  void check() const;

 private:
  CaptureContext intent_;
  Rank& rank_;
  StreamView stream_;
  std::shared_ptr<void> token_;
};

// Records `step` under an Adoption, and checks that.
DRAFTGRAPH_API void adopt(Rank& rank, StreamView stream, const Step& step);

}  // namespace draftgraph
