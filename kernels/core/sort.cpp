#include "core/sort.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

Buffer sort_candidates(Recorder& recorder, const Buffer& candidates) {
  Buffer sorted = recorder.scratch(candidates.size());
  const ScratchScope scope(recorder.rank());
  // CUB reports its temporary storage only on a GPU, so this is a bound: its radix sort needs a
  // second copy of the keys, and some histograms.
  const Buffer storage = recorder.scratch(2 * candidates.size() + (std::size_t{64} << 10));
  const auto count = static_cast<int>(candidates.size() / sizeof(Candidate));
  Launch launch{.name = "sort", .variant = concat("sort of ", count)};  // which picks its kernels
  const CandidateSort sort{launch.reads<Candidate>(candidates), launch.writes<Candidate>(sorted),
                           count, launch.writes(storage), storage.size()};
  if constexpr (kHasCuda) launch.gpu = sort_on_gpu(sort);
  launch.cpu = {Compute{[sort] {
    std::copy_n(sort.from, sort.count, sort.to);
    std::sort(sort.to, sort.to + sort.count, std::greater());
  }}};
  recorder.launch(launch);
  return sorted;
}

}  // namespace draftgraph::kernels
