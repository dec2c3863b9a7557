#include "attention/attention.hpp"

#include <cstring>

#include "bench/row_plans.hpp"
#include "draftgraph/internal/fail.hpp"
#include "kernels/attention/random_tree.hpp"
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

// The arguments of attend().
struct AttentionCall {
  AttentionCall(Rig& rig, kernels::RowPlan plan, const std::vector<Span>& runs, int page_tokens)
      : rows(std::move(plan)),
        queries(random_queries(rig, rows.count)),
        out(rig.output("out", queries.dtype, queries.rows, queries.columns)) {
    int positions = 0;
    int slots = 0;
    for (const Span& run : runs) {
      positions = std::max(positions, run.start + run.count);
      slots = std::max(slots, run.slot + 1);
    }
    kv = rig.paged_kv(1, slots, positions, page_tokens);
  }
  AttentionCall(Rig& rig, const std::vector<Span>& runs, int rows_each, int page_tokens = 16)
      : AttentionCall(rig, bench::upload_plan(rig.rank, runs, rows_each), runs, page_tokens) {}

  Case with(Rig& rig, kernels::Mask mask = {}) const {
    return in_pipeline(rig, [*this, mask](auto& pipeline) {
      attend(pipeline, queries, kv, plan_attention(pipeline, rows, mask, kv, out));
    });
  }

  // Makes the K and V of a slot's keys from `first` up to `end` NaN.
  void spoil(Rig& rig, int slot, int first, int end) const {
    const reference::BlockTables blocks{{rig.rank, kv.block_table}, kv};
    const std::vector nans(size_of(kv.dtype()) * kv.shape.token_elements(), std::byte{0xff});
    for (int key = first; key < end; ++key) {
      for (const int plane : {0, 1})
        rig.rank.upload(reference::tokens_of(kv, plane).slice_rows(blocks.row(slot, key), 1).buffer,
                        nans);
    }
  }

  kernels::RowPlan rows;
  Matrix queries;
  Matrix out;
  kernels::CacheGroup kv;
};

class Attention : public Parity {
 protected:
  void expect_spans_match(const std::vector<Span>& spans, int rows_each,
                          const std::vector<Shape>& sizes = shapes(),
                          const std::vector<kernels::Mask>& masks = {{}, {.is_causal = false}},
                          int page_tokens = 16) {
    for (const Shape& shape : sizes) {
      for (const kernels::Mask& mask : masks) {
        SCOPED_TRACE(concat("causal ", mask.is_causal, ", window ", mask.window));
        expect_matches_reference(shape, 1, [&](Rig& rig) {
          return AttentionCall(rig, spans, rows_each, page_tokens).with(rig, mask);
        });
      }
    }
  }

  // One for each size that the kernels are compiled for, and one that they pad.
  static std::vector<Shape> every_head_size() {
    std::vector<Shape> all = wide_heads();
    std::ranges::copy(one_kv_head(), std::back_inserter(all));
    all.push_back(shapes()[2]);
    return all;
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
  const std::vector<Span> runs{
      {3, 0, 8}, {0, 600, 1}, {kPaddingSlot, 5, 2}, {1, 300, 3}, {2, 31, 5}};
  std::vector<kernels::Row> rows;
  for (const Span& run : runs) {
    for (int offset = 0; offset < run.count; ++offset)
      rows.push_back(kernels::Row::of(run, offset));
  }
  for (const Shape& shape : shapes()) {
    expect_matches_reference(shape, 1, [&](Rig& rig) {
      return AttentionCall(rig, {rig.rank.allocate_copy(rows), 19, 7, 8}, runs, 16).with(rig);
    });
  }
}

TEST_P(Attention, SliceThatCutsItsFirstAndLastRuns) {
  const std::vector<Span> runs{{0, 40, 150}, {1, 7, 150}};
  for (const auto& [first, count] : {std::pair(141, 20), {5, 280}}) {
    expect_matches_reference(shapes()[2], 1, [&](Rig& rig) {
      const kernels::RowPlan whole = bench::upload_plan(rig.rank, runs, 150);
      return AttentionCall(rig, whole.slice(first, count), runs, 16).with(rig);
    });
  }
}

TEST_P(Attention, FirstPositionUnseen) {
  expect_spans_match({{0, 0, 1}, {1, 1, 1}, {2, 3, 1}, {3, 300, 1}}, 1, shapes(),
                     {{.first_key = 1}});
}

TEST_P(Attention, WideHeads) {
  expect_spans_match({{0, 3000, 8}, {1, 5, 3}, {kPaddingSlot}}, 8, wide_heads());
  expect_spans_match({{0, 70, 100}}, 128, wide_heads());
}

TEST_P(Attention, MoreQueryHeadsThanAnItemHolds) {
  const std::vector<Shape> sizes{{"group of 72", DType::BF16, 128, 0, 72, 1, 32}};
  expect_spans_match({{0, 400, 3}, {1, 5, 2}}, 3, sizes);
  expect_spans_match({{0, 9, 66}}, 70, sizes);
}

TEST_P(Attention, Windows) {
  const std::vector<kernels::Mask> masks{
      {.window = 1}, {.window = 5}, {.window = 333}, {false, 3}, {false, 100}};
  expect_spans_match({{0, 900, 8}, {1, 2, 8}, {2, 330, 5}}, 8, every_head_size(), masks);
  expect_spans_match({{0, 290, 90}}, 96, every_head_size(), masks);
}

TEST_P(Attention, Trees) {
  for (const int rows_each : {9, 64}) {
    const std::vector<Span> runs{{0, 200, rows_each}, {1, 0, rows_each - 2}, {2, 61, 3}};
    std::mt19937 random(rows_each);
    std::vector<kernels::Ancestors> ancestors;
    for (std::size_t run = 0; run < runs.size(); ++run)
      std::ranges::copy(random_tree(rows_each, random), std::back_inserter(ancestors));
    for (const Shape& shape : every_head_size()) {
      for (const int window : {0, 2, 50}) {
        expect_matches_reference(shape, 1, [&](Rig& rig) {
          AttentionCall call(rig, runs, rows_each);
          call.rows.ancestors = rig.rank.allocate_copy(ancestors);
          return call.with(rig, {.window = window});
        });
      }
    }
  }
}

TEST_P(Attention, PagesOfAnySize) {
  for (const int page_tokens : {1, 7, 24, 48, 528}) {
    SCOPED_TRACE(concat("pages of ", page_tokens));
    expect_spans_match({{0, 1100, 4}, {1, 45, 4}}, 4, every_head_size(), {{}}, page_tokens);
    expect_spans_match({{0, 500, 66}}, 66, every_head_size(), {{}}, page_tokens);
  }
}

TEST_P(Attention, OneLongContextAmongShortOnes) {
  std::vector<Span> runs(8);
  for (int slot = 0; slot < 8; ++slot) runs[slot] = {slot, slot == 3 ? 9000 : 256, 8};
  expect_spans_match(runs, 8, one_kv_head(), {{}});
}

TEST_P(Attention, PrefillChunk) { expect_spans_match({{0, 70, 100}}, 128); }

TEST_P(Attention, ShortChunkFillsSeveralQueryTiles) { expect_spans_match({{0, 33, 50}}, 64); }

TEST_P(Attention, WhatAPageHoldsOutsideTheKeysThatAreSeenIsIgnored) {
  for (const Shape& shape : shapes()) {
    for (const int rows : {5, 70, 150}) {
      expect_matches_reference(shape, 1, [&](Rig& rig) {
        const AttentionCall call(rig, {{0, 21, rows}}, rows);
        call.spoil(rig, 0, 0, 13);
        call.spoil(rig, 0, 21 + rows, call.kv.block_table.columns * call.kv.page_tokens);
        return call.with(rig, {.window = 9});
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

// With this many rows it is a launch of its own on an H100, and each block has several pieces.
TEST_P(Attention, LargeUnevenBatch) {
  std::vector<Span> spans(on_gpu() ? 150 : 20);
  for (int slot = 0; slot < std::ssize(spans); ++slot)
    spans[slot] = {slot, slot * 37 % 170, 1 + slot % 8};
  spans[2].slot = kPaddingSlot;
  spans[4].start = 1300;
  std::vector<Shape> sizes = one_kv_head();
  sizes.push_back(shapes()[2]);
  for (const int page_tokens : {16, 7})
    expect_spans_match(spans, 8, sizes, {{}, {false, 40}}, page_tokens);
  // Items of up to 64 queries, and runs with more.
  for (Span& span : spans) span.count = 1 + span.start % 20;
  expect_spans_match({spans.begin(), spans.begin() + 20}, 20, sizes);
}

TEST_P(Attention, SeveralPromptsThatStartInsideAPage) {
  expect_spans_match({{1, 1003, 190}, {kPaddingSlot, 0, 9}, {0, 5, 77}, {2, 0, 200}}, 200,
                     one_kv_head(), {{}, {.window = 150}}, 8);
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
  const AttentionCall right(rig, {{0, length - 1, 1}}, 1);
  AttentionCall wrong = right;
  wrong.rows = bench::upload_plan(rig.rank, {{0, length - 2, 1}}, 1);
  const reference::BlockTables blocks{{rig.rank, right.kv.block_table}, right.kv};
  const std::ptrdiff_t row_bytes = std::ptrdiff_t{2} * right.kv.shape.token_elements();
  for (Matrix& plane : wrong.kv.planes) {
    std::vector<std::byte> bytes = download_all<std::byte>(rig.rank, plane.buffer);
    const auto row = [&](int key) { return &bytes[blocks.row(0, key) * row_bytes]; };
    std::memmove(row(dropped), row(length - 1), row_bytes);
    plane.buffer = rig.rank.allocate_copy(bytes);
  }
  wrong.kv.plane_addresses = rig.rank.allocate_copy(wrong.kv.list_addresses());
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
