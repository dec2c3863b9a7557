// An exchange over NCCL cannot be part of a kernel. So the op first runs as if its rank were alone,
// the ranks gather those results, and a small launch merges them in rank order, as a push would.
#pragma once

#include "core/portable.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// Every rank's array of T.
template <typename T>
struct Shards {
  const T* values = nullptr;
  int ranks = 0;
  int each = 0;

  DRAFTGRAPH_PORTABLE const T& at(int rank, int index) const { return values[rank * each + index]; }
};

// Gathers `mine` into scratch, and declares that `merge` reads it.
template <typename T>
Shards<T> gather_shards(Recorder& recorder, const Communicator& nccl, const Buffer& mine,
                        Launch& merge) {
  const int ranks = recorder.rank().world_size();
  const Buffer all = recorder.scratch(mine.size() * ranks);
  nccl.all_gather(recorder, mine, all);
  return {merge.reads<T>(all), ranks, static_cast<int>(mine.size() / sizeof(T))};
}

}  // namespace draftgraph::kernels
