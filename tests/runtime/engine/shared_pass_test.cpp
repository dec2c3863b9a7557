// Several requests in one pass of the target, which changes none of their results.
#include "draftgraph/testing.hpp"
#include "support/models.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;

// Prompts with different seeds have no page in common.
Request request_of(int prompt, int max_tokens, int seed) {
  Request request{std::vector<std::int32_t>(prompt), max_tokens, {0.9F, 0, 1, seed}, true};
  for (int i = 0; i < prompt; ++i) request.prompt[i] = (seed + i * i) % kToyVocabulary;
  return request;
}

// In words: the requests that a step reports, each with "!" for its first token.
std::string step(Engine& engine) {
  std::string text;
  for (const Progress& progress : engine.step())
    text +=
        (text.empty() ? "" : " ") + std::to_string(progress.request) + (progress.round ? "" : "!");
  return text;
}

using SharedPass = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(SharedPass);

using ExactSharedPass = BackendTest;
DRAFTGRAPH_TEST_ON(ExactSharedPass, Backend::CpuModel);

TEST_P(SharedPass, PromptsFillItWithNoPadding) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(),
                {.max_context = 512, .prefill_tokens = 256});
  int seed = 0;
  for (const int prompt : {100, 1, 100, 400, 167}) engine.submit(request_of(prompt, 1, ++seed));
  EXPECT_THAT((std::array{step(engine), step(engine), step(engine)}),
              ElementsAre("0! 1! 2!", "", "3! 4!"));
  EXPECT_TRUE(engine.idle());
  EXPECT_EQ(engine.stats().graphs.rows, 3 * 256);
  EXPECT_EQ(engine.stats().graphs.padding_rows, 0);
}

TEST_P(ExactSharedPass, PromptsThatArriveTogetherRunTheirCommonPrefixOnce) {
  std::vector<Request> requests(4, request_of(40, 6, 1));
  for (int i = 0; i < 4; ++i) requests[i].prompt.push_back(i);
  EngineOptions options{.dtype = DType::F32, .max_context = 64};
  Engine reusing(make_group(2), *toy_target(), toy_drafter().get(), options);
  options.reuse_prefixes = false;
  Engine plain(make_group(2), *toy_target(), toy_drafter().get(), options);
  EXPECT_EQ(generate(reusing, requests), generate(plain, requests));
  EXPECT_EQ(reusing.stats().cached_tokens, 3 * 32);
}

}  // namespace
}  // namespace draftgraph::test
