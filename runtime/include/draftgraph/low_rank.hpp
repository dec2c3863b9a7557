// Replaces a matrix W, of m x n, with a product of m x r and r x n.
#pragma once

#include <cstdint>

#include "draftgraph/export.hpp"
#include "draftgraph/matrix.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

enum class Compressor : std::uint8_t {
  DirectSvd,      // the truncated SVD
  SvdLinear,      // the same, but only at a rank that saves space, and only within `max_error`
  ActivationSvd,  // keeps the directions that matter most for the layer's real inputs
};

struct LowRankOptions {
  Compressor method = Compressor::DirectSvd;
  int rank = 0;            // lowered to the smaller of m and n
  double max_error = 0.5;  // relative, for SvdLinear
  // ActivationSvd needs one of these two: samples of the layer's input, [any, n], or the sum or
  // mean of their outer products, [n, n].
  Matrix inputs;
  Matrix covariance;
};

struct Factors {
  // In W's type, with orthonormal columns in `left`. Both are empty if SvdLinear leaves W dense.
  Matrix left;
  Matrix right;
  // The norm of what is lost, over that of W: Frobenius norms, or for ActivationSvd those of the
  // layer's outputs. It leaves out the rounding of the factors.
  double error = 0;
};

// It works in fp64 on the rank's device, allocates and waits, and is not collective.
DRAFTGRAPH_API Factors factorise(Rank& rank, const Matrix& weight, const LowRankOptions& options);

}  // namespace draftgraph
