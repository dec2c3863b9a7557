// Softmax and random draws over a whole vocabulary, for the drafter and the target alike.
#pragma once

#include <limits>

#include "kernels/reference/reference.hpp"
#include "sampling/logits.hpp"

namespace draftgraph::test::reference {

// Every rank's columns of a matrix, side by side. Collective.
class WholeRows {
 public:
  WholeRows(const Reference& reference, const Matrix& shard)
      : shards_(reference.all_gather(reference.read(shard))) {}

  std::vector<double> row(int row) const;

 private:
  std::vector<HostMatrix> shards_;
};

// The logit of a token that cannot be drawn.
inline constexpr double kLeftOut = -std::numeric_limits<double>::infinity();

inline bool is_argmax(const SeededSampling& sampling) { return sampling.temperature < 1e-6F; }

// The `count` best tokens, best first. Ties go to the lower id.
std::vector<int> best_tokens(const std::vector<double>& logits, int count);

struct Softmax {
  Row chances;
  Bounded normaliser;  // with the best token's weight at 1
};
// Greedy sampling gives the best token every chance.
Softmax softmax(const std::vector<double>& logits, const SeededSampling& sampling);

// One request's random numbers at one position.
struct Draws {
  Sequence sequence;
  int offset = 0;
  kernels::Purpose purpose = kernels::Purpose::DraftToken;

  Bounded uniform() const;
  // A token in proportion to `weights`. It is `found` if rounding could have made that one win.
  int token(const Row& weights, double found) const;
};

}  // namespace draftgraph::test::reference
