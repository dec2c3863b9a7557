// Runs one test body on the CPU model, on one GPU and on two.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "draftgraph/error.hpp"
#include "draftgraph/rank_group.hpp"
#include "draftgraph/recording_driver.hpp"

namespace draftgraph::test {

enum class Backend : std::uint8_t { CpuModel, OneGpu, TwoGpu };

std::string backend_name(const testing::TestParamInfo<Backend>& info);

// Skips, with the reason, where the machine lacks the backend.
class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;

  static bool on_gpu() { return GetParam() != Backend::CpuModel; }
  // A virtual device for each rank, or the backend's cards in turn.
  std::shared_ptr<RankGroup> make_group(int world_size, const Deadlines& deadlines = {}) const;

  std::shared_ptr<RecordingDriver> driver_;
};

// Matches a callable that throws an Error with this code and text.
inline auto fails_with(ErrorCode code, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::code, code),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace draftgraph::test

#define DRAFTGRAPH_TEST_ON(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), draftgraph::test::backend_name)

#define DRAFTGRAPH_TEST_EVERYWHERE(suite) \
  DRAFTGRAPH_TEST_ON(suite, Backend::CpuModel, Backend::OneGpu, Backend::TwoGpu)
