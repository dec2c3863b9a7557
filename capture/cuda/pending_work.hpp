#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "draftgraph/driver.hpp"

namespace draftgraph::on_cuda {

// An event after the latest work on each stream, to wait for before memory goes. The calls that
// wait for a whole device would invalidate other threads' captures, and a stream's owner may have
// destroyed it by then. Thread-safe.
class PendingWork {
 public:
  // Does nothing while the stream is being captured.
  void mark(StreamView stream) noexcept;
  void wait(int device) noexcept;

 private:
  struct Mark {
    int device = 0;
    std::shared_ptr<void> event;
  };

  std::mutex mutex_;
  std::map<std::uint64_t, Mark>
      marks_;  // by the stream's id, which unlike a handle is never reused
};

}  // namespace draftgraph::on_cuda
