#pragma once

#include "core/candidate.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// Returns the Candidates in scratch, best first.
Buffer sort_candidates(Recorder& recorder, const Buffer& candidates);

// ---- Between sort.cpp and sort.cu.

struct CandidateSort {
  const Candidate* from = nullptr;
  Candidate* to = nullptr;
  int count = 0;
  void* storage = nullptr;
  std::size_t storage_bytes = 0;
};

GpuCode sort_on_gpu(const CandidateSort& sort);

}  // namespace draftgraph::kernels
