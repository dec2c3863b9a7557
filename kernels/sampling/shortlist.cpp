#include "sampling/shortlist.hpp"

#include <algorithm>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

void shortlist_on_cpu(const Shortlist& shortlist) {
  const Operands& head = shortlist.head;
  std::vector<float> weights(head.depth);
  for (int row = 0; row < head.rows; ++row) {
    const std::vector<float> input =
        load_floats(head.dtype, head.input.data, head.input.index(row), head.depth);
    for (int group = 0; group < shortlist.groups; ++group) {
      const int column = token_of(shortlist.best_of(row, group, 0, 1));
      load_floats(head.dtype, head.weight.data, head.weight.index(column), weights);
      shortlist.logits.row(row)[column] =
          dot(input.data(), weights.data(), head.depth) * shortlist.scale.of_row(row);
    }
  }
}

}  // namespace

void score_shortlist(Recorder& recorder, const Product& head, int size, const Matrix& logits) {
  const Matrix& weight = head.weight.values();
  Launch launch{.name = head.name, .variant = concat("shortlist ", name_of(weight.dtype))};
  const Shortlist shortlist{{weight.dtype, reads(launch, head.input.values), reads(launch, weight),
                             logits.rows, weight.columns, weight.rows},
                            head.input.declare_scale(launch),
                            std::min(size, weight.rows),
                            writes<float>(launch, logits)};
  if constexpr (kHasCuda) launch.gpu = shortlist_on_gpu(recorder.rank(), shortlist);
  launch.cpu = {Compute{[shortlist] { shortlist_on_cpu(shortlist); }}};
  recorder.launch(launch);
}

}  // namespace draftgraph::kernels
