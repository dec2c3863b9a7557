#pragma once

#include <memory>

#include "draftgraph/export.hpp"
#include "draftgraph/recorder.hpp"

namespace draftgraph {

// One rank's NCCL communicator, from Rank::connect(). Its collectives are launches like any other:
// primed at each size, then run eagerly or captured. They leave the same bits on every rank, and a
// wait past the deadline sets the rank's status. A graph keeps its communicator alive.
class DRAFTGRAPH_API Communicator {
 public:
  // Adds up floats, in place.
  void all_reduce(Recorder& recorder, const Buffer& values) const;
  // `all` receives every rank's `mine`, in rank order.
  void all_gather(Recorder& recorder, const Buffer& mine, const Buffer& all) const;

  // Ends its waits, for good: nothing that uses it can run afterwards. It does not block.
  void abort() const noexcept;

 private:
  friend class Rank;
  Communicator(const Rank& rank, std::shared_ptr<Collectives> collectives);
  void launch(Recorder& recorder, const Collective& collective) const;

  const Rank* rank_;
  std::shared_ptr<Collectives> collectives_;
};

}  // namespace draftgraph
