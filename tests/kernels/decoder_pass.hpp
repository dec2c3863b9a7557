#pragma once

#include "kernels/scenario.hpp"

namespace draftgraph::test {

struct Pass {
  int layers = 1;
  int sequences = 1;
  int rows_each = 1;
  kernels::Visibility visibility = kernels::Visibility::Causal;
  int tokens = 20'001;  // in the LM head
  bool normed_heads = true;
  int context = 512;        // of the first sequence; each later one has one less
  int longest_context = 0;  // that the block table has room for, which sets attention's splits
};

// Every layer has the same weights, and K and V of its own.
Case decoder_pass(Rig& rig, const Pass& pass);

}  // namespace draftgraph::test
