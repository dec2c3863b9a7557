// The launches of the benchmark rows, at the very sizes that are timed: a kernel divides its work
// and its shared memory by them, so a nearby size takes other paths.
#include "bench/row_plans.hpp"
#include "bench/shapes.hpp"
#include "kernels/decoder_pass.hpp"
#include "kernels/parity.hpp"
#include "kernels/proposer.hpp"
#include "kernels/reference/product.hpp"

namespace draftgraph::test {
namespace {

class BenchShapes : public Parity {
 protected:
  static bench::ModelShape qwen(const char* name = "qwen3-4b") {
    return bench::find_shape(on_gpu() ? name : "tiny-qwen3");
  }
  static bench::ModelShape llama() {
    return bench::find_shape(on_gpu() ? "llama-3.2-1b" : "tiny-llama");
  }

  void expect_matches(const bench::ModelShape& model, const Scenario& scenario) {
    expect_matches_reference({model.name.c_str(), DType::BF16, model.hidden, model.mlp, model.heads,
                              model.kv_heads, model.head_size, model.vocabulary, model.markov_rank},
                             1, scenario);
  }

  void expect_pass_matches(const bench::ModelShape& model, Pass pass) {
    // The reference is slow for more, so past 72 rows the LM head keeps only its first tokens.
    constexpr int kMostLogits = 11'000'000;
    pass.tokens = std::min(model.vocabulary, kMostLogits / (pass.sequences * pass.rows_each));
    pass.normed_heads = model.normed_heads;
    expect_matches(model, [&](Rig& rig) { return decoder_pass(rig, pass); });
  }

  // The taps' projection, then every draft layer's K and V from one product.
  static Case insert(Rig& rig, const bench::ModelShape& model, int batch) {
    constexpr int kStart = 504;
    const Shape& shape = rig.shape;
    const int layers = model.draft_layers;
    const int rows_each = model.drafts + 1;
    const int tap_width = static_cast<int>(model.taps.size()) * shape.hidden;
    std::vector<Span> spans(batch);
    for (int slot = 0; slot < batch; ++slot) spans[slot] = {slot, kStart, rows_each};
    const kernels::QkvOutputs outputs{.kv = rig.paged_kv(layers, batch, kStart + rows_each),
                                      .rows = bench::upload_plan(rig.rank, spans, rows_each),
                                      .key_gains = rig.gains(layers * shape.head_size),
                                      .frequencies = rig.gains(shape.head_size / 2),
                                      .epsilon = 1e-6F};
    rig.watch(outputs.kv);
    const int rows = outputs.rows.count;
    const kernels::Activations taps{rig.random(shape.dtype, rows, tap_width, 1)};
    const kernels::Product fc{"fc", taps, rig.weight(shape.hidden, tap_width)};
    const kernels::ResidualUpdate update{false, {rig.gains(shape.hidden)}};
    const Matrix stacked = rig.weight(layers * 2 * shape.kv_heads * shape.head_size, shape.hidden);
    kernels::ResidualStream context{rig.output("context", DType::F32, rows, shape.hidden),
                                    rig.normed_output("normed context", rows)};
    return in_pipeline(rig, [=](auto& pipeline) mutable {
      project_residual(pipeline, fc, update, context);
      project_qkv(pipeline, {"stacked_kv", context.normed, stacked}, outputs);
    });
  }

  static Case select(Rig& rig, const bench::ModelShape& model, int batch) {
    std::vector<Sequence> sequences = mixed_sequences(batch);
    for (Sequence& sequence : sequences)
      sequence.sampling = {.temperature = 1, .seed = sequence.sampling.seed};
    return biased_chain(rig, rig.logits(sequences, model.drafts), false);
  }

  void expect_draft_step_matches(const bench::ModelShape& model, int batch) {
    expect_matches(model, [&](Rig& rig) { return insert(rig, model, batch); });
    expect_pass_matches(
        model, {.sequences = batch, .rows_each = model.drafts, .mask = {.is_causal = false}});
    expect_matches(model, [&](Rig& rig) { return select(rig, model, batch); });
  }
};
DRAFTGRAPH_TEST_ON(BenchShapes, Backend::CpuModel, Backend::OneGpu);

TEST_P(BenchShapes, DraftStepOfOne) { expect_draft_step_matches(qwen(), 1); }
TEST_P(BenchShapes, DraftStepOfEight) { expect_draft_step_matches(qwen(), 8); }
TEST_P(BenchShapes, Verify) { expect_pass_matches(qwen(), {.rows_each = 8}); }
TEST_P(BenchShapes, Llama) { expect_pass_matches(llama(), {}); }

// Of the sweeps, the ends and the batches on either side of the target's move to wide products.
TEST_P(BenchShapes, DraftStepOfNine) { expect_draft_step_matches(qwen(), 9); }
TEST_P(BenchShapes, DraftStepOfSeventeen) { expect_draft_step_matches(qwen(), 17); }
TEST_P(BenchShapes, VerifyOfSixteen) {
  expect_pass_matches(qwen(), {.sequences = 16, .rows_each = 8});
}
TEST_P(BenchShapes, VerifyOfSeventeen) {
  expect_pass_matches(qwen(), {.sequences = 17, .rows_each = 8});
}
TEST_P(BenchShapes, VerifyOfForty) {
  expect_pass_matches(qwen(), {.sequences = 40, .rows_each = 8});
}
TEST_P(BenchShapes, VerifyOfSixtyFour) {
  expect_pass_matches(qwen(), {.sequences = 64, .rows_each = 8});
}
TEST_P(BenchShapes, DraftStepOfSixtyFour) { expect_draft_step_matches(qwen(), 64); }
TEST_P(BenchShapes, VerifyOf128) {
  expect_pass_matches(qwen(), {.sequences = 128, .rows_each = 8});
}
TEST_P(BenchShapes, DraftStepOfThirtyTwo) { expect_draft_step_matches(qwen(), 32); }
TEST_P(BenchShapes, DraftStepOf128) { expect_draft_step_matches(qwen(), 128); }
TEST_P(BenchShapes, LargerDraftStepOfOne) { expect_draft_step_matches(qwen("qwen3-8b"), 1); }
TEST_P(BenchShapes, LargerDraftStepOfEight) { expect_draft_step_matches(qwen("qwen3-8b"), 8); }

TEST_P(BenchShapes, ShortestAndLongestContext) {
  const int longest = on_gpu() ? 32'768 : 2048;
  for (const int context : {128, longest}) {
    expect_pass_matches(qwen(), {.rows_each = 8, .context = context});
    expect_pass_matches(
        qwen(), {.rows_each = qwen().drafts, .mask = {.is_causal = false}, .context = context});
  }
}

TEST_P(BenchShapes, Prefill) {
  expect_pass_matches(qwen(), {.rows_each = on_gpu() ? 2048 : 128, .context = 0});
}

}  // namespace
}  // namespace draftgraph::test
