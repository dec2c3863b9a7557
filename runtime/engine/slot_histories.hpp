#pragma once

#include "engine/transcript.hpp"
#include "model/layers/sharding.hpp"

namespace draftgraph {

// Each slot's penalties and its counts of one rank's tokens. Rounds keep them up to date.
class SlotHistories {
 public:
  // Collective.
  SlotHistories(Rank& rank, int slots, Range tokens);

  const kernels::Histories& on_device() const noexcept { return histories_; }
  // Enqueues what the request has come to, if it has penalties. It cannot be captured.
  void restate(Recorder& recorder, const Transcript& transcript, int slot) const;

 private:
  kernels::Histories histories_;
};

}  // namespace draftgraph
