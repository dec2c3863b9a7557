#include "ops/attention.hpp"

#include "kernels/parity.hpp"

namespace draftgraph::test {
namespace {

class Attention : public Parity {
 protected:
  void expect_spans_match(const std::vector<Span>& spans, int rows_each) {
    int positions = 0;
    for (const Span& span : spans) positions = std::max(positions, span.start + span.count);
    const int sequences = static_cast<int>(spans.size());
    for (const Shape& shape : shapes()) {
      for (const auto visibility : {kernels::Visibility::Causal, kernels::Visibility::WholeSpan}) {
        expect_matches_twin(shape, 1, [&](Rig& rig) -> Step {
          const int columns = shape.heads * shape.head_size;
          const RowLayout layout{rig.rank.allocate_copy(spans), sequences, rows_each};
          // Sharp scores, so that one key too many or too few changes the result.
          const Matrix queries = rig.random(shape.dtype, layout.rows(), columns, 3);
          const kernels::PagedKv kv = rig.paged_kv(2, sequences, positions);
          const Matrix out = rig.output("out", shape.dtype, layout.rows(), columns);
          return [=](Recorder& recorder) {
            kernels::attend(recorder, queries, kv, 1, layout, visibility, out);
          };
        });
      }
    }
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Attention);

TEST_P(Attention, OneBlockOverASplitContext) { expect_spans_match({{0, 512, 7}}, 7); }

TEST_P(Attention, SeveralTilesInEachSplit) { expect_spans_match({{0, 4200, 2}}, 2); }

TEST_P(Attention, UnevenLengthsAndPadding) {
  expect_spans_match({{3, 0, 8}, {0, 60, 8}, {kPaddingSlot, 5, 8}, {1, 300, 3}, {2, 0, 1}}, 8);
}

TEST_P(Attention, PrefillChunk) { expect_spans_match({{0, 70, 100}}, 128); }

TEST_P(Attention, FullBatchIsNotSplit) {
  std::vector<Span> spans(64);
  for (int slot = 0; slot < 64; ++slot) spans[slot] = {slot, 3 * slot, 1};
  expect_spans_match(spans, 1);
}

}  // namespace
}  // namespace draftgraph::test
