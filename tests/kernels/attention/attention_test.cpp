#include "attention/attention.hpp"

#include <cstring>

#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"
#include "kernels/reference/attention.hpp"
#include "kernels/reference/paged_kv.hpp"
#include "rows/elementwise.hpp"

namespace draftgraph::test {
namespace {

// Most heads' scores are sharp, so that a few keys decide the result. But in a long context those
// give most keys no weight, so every fourth head is zero, and weighs all of its keys alike.
Matrix random_queries(Rig& rig, int rows) {
  const Shape& shape = rig.shape;
  std::vector<float> values = random_floats(rows * shape.heads * shape.head_size, 0, 3, rows);
  for (int head = 0; head < rows * shape.heads; ++head) {
    if ((head / shape.heads + head % shape.heads) % 4 == 3)
      std::fill_n(values.begin() + std::ptrdiff_t{head} * shape.head_size, shape.head_size, 0);
  }
  return upload_matrix(rig.rank, shape.dtype, shape.heads * shape.head_size, values);
}

// The arguments of attend(), on a pool's last layer.
struct AttentionCall {
  AttentionCall(Rig& rig, const std::vector<Span>& spans, int rows_each, int layers = 2,
                const std::vector<std::int32_t>& firsts = {})
      : layout{rig.rank.allocate_copy(spans), static_cast<int>(spans.size()), rows_each},
        queries(random_queries(rig, firsts.empty() ? layout.rows() : firsts.back())),
        out(rig.output("out", queries.dtype, queries.rows, queries.columns)),
        first_rows(firsts.empty() ? Buffer() : rig.rank.allocate_copy(firsts)) {
    int positions = 0;
    int slots = 0;
    for (const Span& span : spans) {
      positions = std::max(positions, span.start + span.count);
      slots = std::max(slots, span.slot + 1);
    }
    kv = rig.paged_kv(layers, slots, positions);
  }

  Case with(Rig& rig, kernels::Visibility visibility = kernels::Visibility::Causal) const {
    return in_pipeline(rig, [*this, visibility](auto& pipeline) {
      attend(pipeline, queries, kv, kv.shape.layers - 1, layout, visibility, out, first_rows);
    });
  }

  RowLayout layout;
  Matrix queries;
  Matrix out;
  Buffer first_rows;
  kernels::PagedKv kv;
};

class Attention : public Parity {
 protected:
  void expect_spans_match(const std::vector<Span>& spans, int rows_each,
                          const std::vector<Shape>& sizes = shapes(),
                          const std::vector<kernels::Visibility>& visibilities = {
                              kernels::Visibility::Causal, kernels::Visibility::WholeSpan}) {
    for (const Shape& shape : sizes) {
      for (const auto visibility : visibilities) {
        expect_matches_reference(shape, 1, [&](Rig& rig) {
          return AttentionCall(rig, spans, rows_each).with(rig, visibility);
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
    expect_matches_reference(
        shape, 1, [&](Rig& rig) { return AttentionCall(rig, spans, 8, 2, firsts).with(rig); });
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
      expect_matches_reference(shape, 1, [&](Rig& rig) {
        const Span span{0, 21, rows};
        const int length = span.start + span.count;
        const AttentionCall call(rig, {span}, rows, 1);
        const kernels::PagedKv& kv = call.kv;
        const auto block =
            static_cast<std::size_t>(download_matrix(rig.rank, kv.block_tables).back());
        const std::size_t token_bytes = size_of(shape.dtype) * kv.shape.token_elements();
        const std::size_t used = length % kernels::kPageTokens;
        const std::vector nans((kernels::kPageTokens - used) * token_bytes, std::byte{0xff});
        for (const std::size_t page : {2 * block, 2 * block + 1}) {
          rig.rank.upload(
              kv.pool.slice((page * kernels::kPageTokens + used) * token_bytes, nans.size()), nans);
        }
        return call.with(rig);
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

// The comparison itself: each of these spoils attention in a way that it must notice.
using AttentionFaults = Attention;
DRAFTGRAPH_TEST_ON(AttentionFaults, Backend::CpuModel);

// The kernel gets a context that is one key shorter, with the last key in the dropped one's place.
Case drop_key(Rig& rig, int length, int dropped) {
  const AttentionCall right(rig, {{0, length - 1, 1}}, 1, 1);
  AttentionCall wrong = right;
  wrong.layout.spans = rig.rank.allocate_copy(std::vector<Span>{{0, length - 2, 1}});
  const reference::BlockTables blocks{{rig.rank, right.kv.block_tables}, 1};
  const std::ptrdiff_t row_bytes = right.kv.shape.token_elements() * 2;
  std::vector<std::byte> pool = download_all<std::byte>(rig.rank, right.kv.pool);
  for (const int page : {0, kernels::kPageTokens}) {
    const auto row = [&](int key) { return &pool[(blocks.key_row(0, key, 0) + page) * row_bytes]; };
    std::memmove(row(dropped), row(length - 1), row_bytes);
  }
  wrong.kv.pool = rig.rank.allocate_copy(pool);
  return {wrong.with(rig).step, right.with(rig).expect};
}

TEST_P(AttentionFaults, OneDroppedKeyFails) {
  for (const Shape& shape : shapes()) {
    for (const int key : {0, 255, 511}) {
      EXPECT_THAT(mismatches(shape, [&](Rig& rig) { return drop_key(rig, 512, key); }),
                  testing::StartsWith("out: row 0, column "))
          << shape.name << ", key " << key;
    }
  }
}

TEST_P(AttentionFaults, OneDroppedKeyOfTheLongestContextFails) {
  const auto scenario = [](Rig& rig) { return drop_key(rig, 32'768, 20'000); };
  EXPECT_THAT(mismatches(one_kv_head().front(), scenario),
              testing::StartsWith("out: row 0, column "));
}

// In one row of many, and between heads that share their keys.
TEST_P(AttentionFaults, OneSwappedHeadFails) {
  for (const Shape& shape : shapes()) {
    const auto scenario = [&](Rig& rig) -> Case {
      const AttentionCall call(rig, {{0, 70, 64}}, 64);
      const Case sound = call.with(rig);
      const auto head = [&](int index) {
        return call.out.slice_rows(40, 1).slice_columns(index * shape.head_size, shape.head_size);
      };
      const Matrix spare = Matrix::allocate(rig.rank, shape.dtype, 1, shape.head_size);
      return {[=, first = head(0), second = head(1)](Recorder& recorder) {
                sound.step(recorder);
                kernels::copy_values(recorder, first, spare);
                kernels::copy_values(recorder, second, first);
                kernels::copy_values(recorder, spare, second);
              },
              sound.expect};
    };
    EXPECT_THAT(mismatches(shape, scenario), testing::StartsWith("out: row 40, column 0 is "));
  }
}

}  // namespace
}  // namespace draftgraph::test
