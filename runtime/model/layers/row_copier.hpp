#pragma once

#include <array>
#include <span>

#include "draftgraph/checkpoint.hpp"
#include "draftgraph/rank.hpp"
#include "model/layers/sharding.hpp"

namespace draftgraph {

// Some rows and columns of a stored matrix.
struct WeightPart {
  HostTensor tensor;
  int stored_columns = 0;
  Range rows;
  Range columns;
  bool is_transposed = false;  // its rows are the stored columns
  int paired_head_size = 0;    // if set, its rows are heads that were trained to rotate neighbours
};

// The kernels rotate channel i of a head with channel i + size / 2. A model that rotates neighbours
// computes the same once the even channels of its queries and keys are put first. This gives where
// a channel is stored, and a size of zero leaves them in place.
inline int stored_channel(int channel, int head_size) {
  if (head_size == 0) return channel;
  const int within = channel % head_size;
  const int half = head_size / 2;
  return channel - within + 2 * (within % half) + within / half;
}

struct SourceRow {
  const WeightPart* part;
  int row;
};

// Fills matrices with a checkpoint's rows. Threads gather and convert one piece into pinned memory
// while the piece before goes to the device, so the host never holds more than two.
class RowCopier {
 public:
  explicit RowCopier(Rank& rank);

  void fill(const Matrix& matrix, std::span<const SourceRow> rows);

 private:
  Rank& rank_;
  Buffer staging_;
  std::array<Event, 2> sent_;  // for each half of that
};

}  // namespace draftgraph
