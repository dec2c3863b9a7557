// The two-GPU regressions, which `draftgraph doctor` also runs.
#include "doctor/checks.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using namespace doctor;
using testing::HasSubstr;

class Regression : public BackendTest {
 protected:
  // The recording driver would log every one of a million replays.
  Subject pair() const { return {on_gpu() ? make_cuda_driver() : model_, devices_for(2)}; }
  void expect_same_tokens(Transport transport) const {
    EXPECT_EQ(check_tokens(pair(), *bundled_target(), *bundled_drafter(), transport),
              "the same 34 tokens");
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Regression);

using TwoDeviceRegression = Regression;
DRAFTGRAPH_TEST_ON(TwoDeviceRegression, Backend::CpuModel, Backend::TwoGpu);

TEST_P(Regression, CaptureDiscipline) {
  EXPECT_THAT(check_discipline(pair()), HasSubstr("refused"));
}

TEST_P(TwoDeviceRegression, WrongDevice) {
  EXPECT_THAT(check_wrong_device(pair()), HasSubstr("refused"));
}

TEST_P(Regression, PeerExchangeUnderAMillionReplaysOnAGpu) {
  EXPECT_THAT(check_sums(pair(), Transport::Peer, on_gpu() ? 1'000'000 : 1000), HasSubstr("right"));
}

TEST_P(TwoDeviceRegression, NcclInGraphs) {
  EXPECT_THAT(check_sums(pair(), Transport::Nccl, on_gpu() ? 10'000 : 1000), HasSubstr("right"));
}

TEST_P(Regression, TwoRanksGiveTheTokensOfOne) { expect_same_tokens(Transport::Auto); }
TEST_P(TwoDeviceRegression, TwoRanksOverNcclGiveTheTokensOfOne) {
  expect_same_tokens(Transport::Nccl);
}

using OneDeviceRegression = Regression;
DRAFTGRAPH_TEST_ON(OneDeviceRegression, Backend::CpuModel, Backend::OneGpu);

TEST_P(OneDeviceRegression, LongContexts) {
  const std::string seen =
      check_long_contexts(pair(), {make_cpu_driver(1), {0}}, *bundled_target(), *bundled_drafter());
  EXPECT_THAT(seen, HasSubstr("1000 tokens"));
  RecordProperty("seen", seen);
}

TEST(Doctor, AWidePipelineThatDoesNothingFailsTheLongContexts) {
  const auto driver = nice_mock(make_cpu_driver(1));
  ON_CALL(*driver, launch(testing::_, testing::Field(&Launch::variant, HasSubstr("wide stages"))))
      .WillByDefault(testing::Return());
  EXPECT_THAT(once([&] {
                check_long_contexts({driver, {0}}, {make_cpu_driver(1), {0}}, *bundled_drafter(),
                                    *bundled_drafter());
              }),
              fails_with(ErrorCode::Device, "total variation"));
}

TEST(Doctor, PromptIsClearInTheReference) {
  const auto [prompt, tokens] = clear_prompt();
  const std::vector<ReferencePrompt> references = reference_prompts();
  const auto reference = std::ranges::find(references, prompt, &ReferencePrompt::prompt);
  ASSERT_NE(reference, references.end());
  EXPECT_THAT(std::span(reference->margins).first(tokens), testing::Each(testing::Gt(0.25F)));
}

TEST(Doctor, OneWrongWordInOneReplayFailsTheSums) {
  const auto model = make_cpu_driver(2);
  const auto driver = nice_mock(model);
  int runs = 0;
  ON_CALL(*driver,
          launch(testing::Field(&StreamView::device, 1), testing::Field(&Launch::name, "churn")))
      .WillByDefault([&](StreamView stream, Launch launch) {
        launch.cpu.emplace_back(Compute{[&runs, values = launch.accesses[0].buffer.data<float>()] {
          if (++runs == 50) ++values[9];
        }});
        model->launch(stream, launch);
      });
  EXPECT_THAT(once([&] { check_sums({driver, {0, 1}}, Transport::Peer, 100); }),
              fails_with(ErrorCode::Device, "100 ran and 1 came out wrong"));
}

TEST(Fixture, TwoNumbersForOneCardAreNotTwoCards) {
  const auto mock = nice_mock();
  MockDriver& driver = *mock;
  ON_CALL(driver, device_count).WillByDefault(testing::Return(3));
  ON_CALL(driver, device_info).WillByDefault([](int device) {
    return DeviceInfo{.uuid = device < 2 ? "first" : "second"};
  });
  EXPECT_THAT(distinct_cards(driver), testing::ElementsAre(0, 2));
}

}  // namespace
}  // namespace draftgraph::test
