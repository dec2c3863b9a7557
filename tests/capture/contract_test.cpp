// The five tests of the core contract in docs/capture.md.
#include <filesystem>
#include <fstream>
#include <regex>

#include "capture/select_pair.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

using CoreContract = SelectPair;
DRAFTGRAPH_TEST_EVERYWHERE(CoreContract);

// One card has no wrong device to put a stream on.
using TwoDeviceContract = SelectPair;
DRAFTGRAPH_TEST_ON(TwoDeviceContract, Backend::CpuModel, Backend::TwoGpu);

TEST_P(CoreContract, PairCapture) {
  const std::size_t launches_before = launches().size();
  for (const int index : {0, 1}) drafters_[index]->capture(key_, all_positions(index));

  EXPECT_EQ(rank(0).graphs().size(), 1);
  EXPECT_EQ(rank(1).graphs().size(), 1);
  const auto one_for_each_rank =
      ElementsAre(Field(&Call::device, rank(0).device()), Field(&Call::device, rank(1).device()));
  EXPECT_THAT(driver_->calls(CallKind::CreateStream), one_for_each_rank);
  EXPECT_THAT(driver_->calls(CallKind::BeginCapture), one_for_each_rank);
  std::vector<Seen> expected(kPositions, captured_on(0));
  expected.insert(expected.end(), kPositions, captured_on(1));
  const std::vector<Seen> seen = launches();
  EXPECT_THAT(std::span(seen).subspan(launches_before), testing::ElementsAreArray(expected));
  EXPECT_FALSE(CaptureContext::active());

  group_->run([&](Rank& each) { drafters_[each.index()]->replay(key_); });
  expect_winners(kPositions);
}

TEST_P(CoreContract, WrongStream) {
  driver_->clear();
  EXPECT_THAT(
      [&] { CaptureContext(rank(1)).capture(rank(0).stream(), [&] { select_on({1}, 0); }); },
      fails_with(ErrorCode::Misuse, "rank 1: expected capture"));
  EXPECT_THAT(launches(), IsEmpty());
  EXPECT_FALSE(CaptureContext::active());

  select_on({0, 1}, 0);
  EXPECT_THAT(launches(), ElementsAre(eager_on(0), eager_on(1)));
  expect_winners(1);
}

TEST_P(CoreContract, Ownership) {
  driver_->clear();
  EXPECT_THAT([&] { drafters_[0]->capture(key_, [&](Recorder&) { select_on({1}, 0); }); },
              fails_with(ErrorCode::Misuse, "rank ownership"));
  EXPECT_THAT(launches(), IsEmpty());
  EXPECT_FALSE(CaptureContext::active());
}

TEST_P(TwoDeviceContract, WorkerCapture) {
  driver_->clear();
  for (int warm_up = 0; warm_up < 2; ++warm_up) {
    for (const int index : {0, 1}) {
      Recorder recorder(rank(index));
      all_positions(index)(recorder);
    }
    expect_winners(kPositions);
  }
  drafters_[0]->capture(key_, all_positions(0));
  const Stream misplaced(driver_, rank(0).device());
  EXPECT_THAT([&] { drafters_[1]->capture(key_, all_positions(1), misplaced.view()); },
              fails_with(ErrorCode::Misuse, "rank 1: expected capture"));

  EXPECT_EQ(launches().size(), 5 * kPositions);
  EXPECT_EQ(launches().back(), captured_on(0));
  EXPECT_FALSE(CaptureContext::active());
  EXPECT_EQ(rank(1).graphs().size(), 0);

  drafters_[1]->capture(key_, all_positions(1));
  group_->run([&](Rank& each) { drafters_[each.index()]->replay(key_); });
  expect_winners(kPositions);
}

template <typename... Arguments>
constexpr bool kBeginsWith =
    requires(Driver& driver, Arguments&... arguments) { driver.begin_capture(arguments...); };
template <typename... Arguments>
constexpr bool kCapturesWith =
    requires(CaptureContext& intent, Arguments&... arguments) { intent.capture(arguments...); };

// The files of the library, once for each line that matches.
std::vector<std::string> library_files_matching(const std::regex& pattern) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  for (const char* layer : {"capture", "mock_cuda", "kernels", "runtime", "tools"}) {
    for (const auto& entry :
         fs::recursive_directory_iterator(fs::path(DRAFTGRAPH_SOURCE_DIR) / layer)) {
      if (!std::regex_match(entry.path().extension().string(),
                            std::regex(R"(\.(cpp|hpp|cu|cuh|h))")))
        continue;
      std::ifstream source(entry.path());
      for (std::string line; std::getline(source, line);) {
        if (std::regex_search(line, pattern)) files.push_back(entry.path().filename());
      }
    }
  }
  return files;
}

TEST_P(CoreContract, NoOtherWayIn) {
  static_assert(kBeginsWith<StreamView, CaptureContext>);
  static_assert(!kBeginsWith<> && !kBeginsWith<StreamView> && !kBeginsWith<CaptureContext>);
  static_assert(kCapturesWith<StreamView, std::function<void()>>);
  static_assert(!kCapturesWith<std::function<void()>>);
  static_assert(!std::is_default_constructible_v<CaptureContext>);

  // The others are drivers, which pass the call down.
  EXPECT_THAT(library_files_matching(std::regex(R"((->|\.|&Driver::)begin_capture)")),
              testing::UnorderedElementsAre("capture_context.cpp", "recording_driver.cpp",
                                            "mock_driver.hpp"));
  // The second is the drop-in runtime, which defines the call. The rest name it, to watch for it.
  EXPECT_THAT(library_files_matching(std::regex("StreamBeginCapture")),
              testing::UnorderedElementsAre("cuda_driver.cpp", "stream_calls.cpp", "arguments.cpp",
                                            "arguments.cpp", "subscription.cpp"));
}

}  // namespace
}  // namespace draftgraph::test
