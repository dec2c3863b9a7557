#include "ops/attention.hpp"

#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"

namespace draftgraph::test {
namespace {

class Attention : public Parity {
 protected:
  void expect_spans_match(const std::vector<Span>& spans, int rows_each,
                          const std::vector<Shape>& sizes = shapes(),
                          const std::vector<kernels::Visibility>& visibilities = {
                              kernels::Visibility::Causal, kernels::Visibility::WholeSpan}) {
    int positions = 0;
    for (const Span& span : spans) positions = std::max(positions, span.start + span.count);
    const int sequences = static_cast<int>(spans.size());
    for (const Shape& shape : sizes) {
      for (const auto visibility : visibilities) {
        expect_matches_twin(shape, 1, [&](Rig& rig) -> Step {
          const int columns = shape.heads * shape.head_size;
          const RowLayout layout{rig.rank.allocate_copy(spans), sequences, rows_each};
          // Sharp scores, so that one key too many or too few changes the result.
          const Matrix queries = rig.random(shape.dtype, layout.rows(), columns, 3);
          const kernels::PagedKv kv = rig.paged_kv(2, sequences, positions);
          const Matrix out = rig.output("out", shape.dtype, layout.rows(), columns);
          return rig.in_pipeline([=](kernels::Pipeline& pipeline) {
            kernels::attend(pipeline, queries, kv, 1, layout, visibility, out);
          });
        });
      }
    }
  }

  // A published KV head and its queries, which is as much as the twin can take at length.
  static std::vector<Shape> one_kv_head() {
    return {{"head 128", DType::BF16, 128, 0, 4, 1, 128},
            {"head 64", DType::F16, 128, 0, 4, 1, 64}};
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Attention);

TEST_P(Attention, OneBlockOverASplitContext) { expect_spans_match({{0, 512, 7}}, 7); }

TEST_P(Attention, SeveralTilesInEachSplit) { expect_spans_match({{0, 4200, 2}}, 2); }

TEST_P(Attention, LongestBenchmarkedContext) {
  expect_spans_match({{0, 32'768, 8}}, 8, one_kv_head());
}

TEST_P(Attention, WholePrompt) {
  expect_spans_match({{0, 0, on_gpu() ? 2048 : 256}}, on_gpu() ? 2048 : 256,
                     {one_kv_head().front()});
}

TEST_P(Attention, UnevenLengthsAndPadding) {
  expect_spans_match({{3, 0, 8}, {0, 60, 8}, {kPaddingSlot, 5, 8}, {1, 300, 3}, {2, 0, 1}}, 8);
}

TEST_P(Attention, RaggedRuns) {
  const std::vector<Span> spans{
      {3, 0, 8},   {kPaddingSlot, 0, 0}, {0, 600, 1},         {kPaddingSlot, 5, 0},
      {1, 300, 3}, {2, 31, 5},           {kPaddingSlot, 0, 0}};
  const std::vector<std::int32_t> firsts{0, 8, 8, 9, 11, 14, 19, 19};
  for (const Shape& shape : shapes()) {
    expect_matches_twin(shape, 1, [&](Rig& rig) -> Step {
      const int columns = shape.heads * shape.head_size;
      const RowLayout layout{rig.rank.allocate_copy(spans), 7, 8};
      const Buffer first_rows = rig.rank.allocate_copy(firsts);
      const Matrix queries = rig.random(shape.dtype, firsts.back(), columns, 3);
      const kernels::PagedKv kv = rig.paged_kv(2, 4, 601);
      const Matrix out = rig.output("out", shape.dtype, firsts.back(), columns);
      return rig.in_pipeline([=](kernels::Pipeline& pipeline) {
        kernels::attend(pipeline, queries, kv, 1, layout, kernels::Visibility::Causal, out,
                        first_rows);
      });
    });
  }
}

TEST_P(Attention, FirstPositionUnseen) {
  expect_spans_match({{0, 0, 1}, {1, 1, 1}, {2, 3, 1}, {3, 300, 1}}, 1, shapes(),
                     {kernels::Visibility::CausalFromSecond});
}

TEST_P(Attention, PrefillChunk) { expect_spans_match({{0, 70, 100}}, 128); }

TEST_P(Attention, ShortChunkFillsSeveralQueryTiles) { expect_spans_match({{0, 33, 50}}, 64); }

TEST_P(Attention, WhatAPageHoldsPastItsLastKeyIsIgnored) {
  for (const Shape& shape : shapes()) {
    for (const int rows : {5, 70}) {
      expect_matches_twin(shape, 1, [&](Rig& rig) -> Step {
        const int columns = shape.heads * shape.head_size;
        const Span span{0, 21, rows};
        const int length = span.start + span.count;
        const kernels::PagedKv kv = rig.paged_kv(1, 1, length);
        const auto block =
            static_cast<std::size_t>(download_matrix(rig.rank, kv.block_tables).back());
        const std::size_t token_bytes = size_of(shape.dtype) * kv.shape.token_elements();
        const std::size_t used = length % kernels::kPageTokens;
        const std::vector nans((kernels::kPageTokens - used) * token_bytes, std::byte{0xff});
        for (const std::size_t page : {2 * block, 2 * block + 1}) {
          rig.rank.upload(
              kv.pool.slice((page * kernels::kPageTokens + used) * token_bytes, nans.size()), nans);
        }
        return rig.in_pipeline(
            [kv, layout = RowLayout{rig.rank.allocate_copy(std::vector{span}), 1, rows},
             queries = rig.random(shape.dtype, rows, columns, 3),
             out = rig.output("out", shape.dtype, rows, columns)](kernels::Pipeline& pipeline) {
              kernels::attend(pipeline, queries, kv, 0, layout, kernels::Visibility::Causal, out);
            });
      });
    }
  }
}

// These leave a last wave of blocks nearly empty, unless blocks' runs straddle the contexts.
TEST_P(Attention, BatchesThatDoNotDivideTheSms) {
  for (const int batch : {9, 17, 35}) {
    SCOPED_TRACE(concat("batch ", batch));
    std::vector<Span> spans(batch);
    for (int slot = 0; slot < batch; ++slot) spans[slot] = {slot, slot * 37 % 170, 1 + slot % 7};
    spans[2].slot = kPaddingSlot;
    spans[4].start = 1300;
    expect_spans_match(spans, 7,
                       {{"head 128", DType::BF16, 128, 0, 32, 8, 128},
                        {"two query tiles", DType::F16, 128, 0, 24, 4, 24}});
  }
}

TEST_P(Attention, FullBatchOfSingleRows) {
  std::vector<Span> spans(64);
  for (int slot = 0; slot < 64; ++slot) spans[slot] = {slot, 3 * slot, 1};
  spans[5].start = 700;  // more pages than one lookup takes
  expect_spans_match(spans, 1);
}

}  // namespace
}  // namespace draftgraph::test
