#pragma once

#include "kernels/scenario.hpp"
#include "rows/mask.hpp"

namespace draftgraph::test {

struct Pass {
  int layers = 1;
  int sequences = 1;
  int rows_each = 1;
  kernels::Mask mask;
  int tokens = 20'001;  // in the LM head
  bool normed_heads = true;
  int context = 512;  // of the first sequence; each later one has one less
  int page_tokens = 16;
};

// Every layer has the same weights, and K and V of its own.
Case decoder_pass(Rig& rig, const Pass& pass);

}  // namespace draftgraph::test
