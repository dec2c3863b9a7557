#include "bench/engine_steps.hpp"

#include "common/limits.hpp"
#include "draftgraph/engine.hpp"
#include "draftgraph/internal/fail.hpp"
#include "engine/engine_probe.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kWarmups = 3;
constexpr int kMaxRepeats = 1000;

std::vector<std::int32_t> make_prompt(const ModelShape& shape, int tokens) {
  expect_within("the prompt's length", tokens, 1, kMaxContext);
  std::vector<std::int32_t> prompt(tokens);
  for (int i = 0; i < tokens; ++i) prompt[i] = i % shape.vocabulary;
  return prompt;
}

void expect_finish(const std::vector<Progress>& step, Finish expected) {
  for (const Progress& progress : step) bench::expect_finish(progress.finish, expected);
}

}  // namespace

Request request_of(const ModelShape& shape, const Load& load, int slot, int max_tokens) {
  const SeededSampling sampling = load.sampling_of(slot);
  return {make_prompt(shape, load.context_of(slot)),
          max_tokens,
          {.temperature = sampling.temperature,
           .top_k = sampling.top_k,
           .top_p = sampling.top_p,
           .seed = sampling.seed},
          true};
}

void expect_finish(Finish finish, Finish expected) {
  if (finish == expected) return;
  fail(ErrorCode::Device, "a request ended with Finish ", static_cast<int>(finish),
       ", so the time means nothing");
}

double expect_timed(std::optional<double> round_ms) {
  if (!round_ms) fail(ErrorCode::Misuse, "the engine did not time its round");
  return *round_ms;
}

RoundTimes time_rounds(const std::shared_ptr<RankGroup>& group, const ModelShape& shape,
                       const Load& load, int rounds, bool streams_layers) {
  expect_within("the round count", rounds, 1, kMaxRepeats);
  expect_within("the context", load.context, 1, kMaxContext);
  // Nobody comes near the end, even if every draft is accepted, also between the prompts' chunks.
  const int between_chunks = load.batch * (load.context / EngineOptions().prefill_tokens + 1) - 1;
  const int max_tokens = (between_chunks + kWarmups + rounds + 2) * (shape.drafts + 1);
  Engine engine(group, *random_target(shape), random_drafter(shape).get(),
                {.max_batch = load.batch,
                 .max_context = load.context + max_tokens,
                 .kv_tokens = kMaxContext,
                 .memory = {.offload = {.layerwise_offload = streams_layers}}});
  EngineProbe::time_rounds(engine);
  for (int i = 0; i < load.batch; ++i) engine.submit(request_of(shape, load, i, max_tokens));
  for (int warm = 0; warm < kWarmups;) {
    const std::vector<Progress> step = engine.step();
    expect_finish(step, Finish::NotYet);
    if (std::ssize(step) == load.batch && step.front().round) ++warm;
  }

  RoundTimes times;
  Stopwatch stopwatch;
  for (int i = 0; i < rounds; ++i) {
    expect_finish(engine.step(), Finish::NotYet);
    times.host.push_back(stopwatch.lap_ms());
    times.device.push_back(expect_timed(EngineProbe::last_round_ms(engine)));
  }
  return times;
}

Times time_prefill(const std::shared_ptr<RankGroup>& group, const ModelShape& shape, int tokens,
                   int repeats, int prompts) {
  expect_within("the repeat count", repeats, 1, kMaxRepeats);
  expect_within("the prompt count", prompts, 1, kMaxBatch);
  const Request request{make_prompt(shape, tokens), 1, {}, true};
  Engine engine(group, *random_target(shape), nullptr,
                {.max_batch = prompts,
                 .max_context = tokens + 1,
                 .kv_tokens = kMaxContext,
                 .reuse_prefixes = false});
  Times times;
  for (int i = -1; i < repeats; ++i) {  // one warm-up, since it may take seconds
    for (int prompt = 0; prompt < prompts; ++prompt) engine.submit(request);
    Stopwatch stopwatch;
    while (!engine.idle()) expect_finish(engine.step(), Finish::Length);
    if (i >= 0) times.push_back(stopwatch.lap_ms());
  }
  return times;
}

}  // namespace draftgraph::bench
