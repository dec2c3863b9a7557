// A GoogleTest fixture that runs one test body on the CPU model, on one GPU and on two.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <charconv>
#include <cstdlib>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/cuda_driver.hpp"
#include "draftgraph/matchers.hpp"
#include "draftgraph/rank_group.hpp"

namespace draftgraph::test {

enum class Backend : std::uint8_t { CpuModel, OneGpu, TwoGpu };

// The first device of each card, by UUID.
inline std::vector<int> distinct_cards(Driver& driver) {
  std::vector<int> devices;
  std::set<std::string> seen;
  for (int device = 0; device < driver.device_count(); ++device) {
    if (seen.insert(driver.device_info(device).uuid).second) devices.push_back(device);
  }
  return devices;
}

namespace detail {

inline std::string backend_name(const testing::TestParamInfo<Backend>& info) {
  if (info.param == Backend::CpuModel) return "cpu_model";
  return info.param == Backend::OneGpu ? "one_gpu" : "two_gpu";
}

// Whether DRAFTGRAPH_REQUIRE names the backend's hardware, or more.
inline bool is_required(Backend backend) {
  const char* setting = std::getenv("DRAFTGRAPH_REQUIRE");
  const std::string label = setting != nullptr ? setting : "";
  if (label.empty() || label == "cpu-model") return false;
  if (label == "one-gpu" || label == "two-gpu") {
    return label == "two-gpu" || backend == Backend::OneGpu;
  }
  throw Error(ErrorCode::InvalidInput,
              "DRAFTGRAPH_REQUIRE takes one-gpu or two-gpu, not '" + label + "'");
}

}  // namespace detail

// Skips, with the reason, where the machine lacks the backend, or fails if that is required. On the
// CPU model, a finding that the test has not taken fails it.
class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (!on_gpu()) {
      options_ = model_options();
      model_ = make_cpu_driver(options_);
      driver_ = std::make_shared<RecordingDriver>(model_);
      return;
    }
    if (cuda_device_count() > 0) cards_ = distinct_cards(*make_cuda_driver());
    if (std::ssize(cards_) < device_count()) {
      const std::string reason = "needs " + std::to_string(device_count()) +
                                 " distinct GPU(s), and found " + std::to_string(cards_.size());
      // Thrown, so that the SetUp() of a derived fixture ends too.
      if (detail::is_required(GetParam())) {
        throw Error(ErrorCode::Device, reason + "; DRAFTGRAPH_REQUIRE is set");
      }
      GTEST_SKIP() << reason;
    }
    driver_ = std::make_shared<RecordingDriver>(make_cuda_driver());
  }

  // Not TearDown(), so that it also covers the members of derived fixtures.
  ~BackendTest() override {
    if (!model_) return;
    EXPECT_THAT(model_->take_findings(), testing::IsEmpty())
        << "with schedule seed " << options_.seed;
  }

  // Eight discrete devices, and the seed in DRAFTGRAPH_SEED if there is one.
  virtual CpuModelOptions model_options() const {
    CpuModelOptions options{.devices = 8};
    const char* setting = std::getenv("DRAFTGRAPH_SEED");
    if (setting == nullptr) return options;
    const std::string_view text = setting;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), options.seed);
    if (error != std::errc() || end != text.end()) {
      throw Error(ErrorCode::InvalidInput,
                  "DRAFTGRAPH_SEED takes a whole number, not '" + std::string(text) + "'");
    }
    return options;
  }

  static bool on_gpu() { return GetParam() != Backend::CpuModel; }
  int device_count() const {
    if (!on_gpu()) return options_.devices;
    return GetParam() == Backend::OneGpu ? 1 : 2;
  }

  // Ranks take the backend's devices in turn.
  std::vector<int> devices_for(int world_size) const {
    std::vector<int> devices(world_size);
    for (int rank = 0; rank < world_size; ++rank) {
      devices[rank] = on_gpu() ? cards_[rank % device_count()] : rank % device_count();
    }
    return devices;
  }
  std::shared_ptr<RankGroup> make_group(int world_size, const Deadlines& deadlines = {},
                                        const TransportOptions& transport = {}) const {
    return std::make_shared<RankGroup>(driver_, devices_for(world_size), deadlines, transport);
  }

  // For a test that commits a fault on purpose. A GPU finds nothing, so there it checks nothing.
  void expect_findings(const testing::Matcher<std::vector<ModelFinding>>& matcher) const {
    if (model_) {
      EXPECT_THAT(model_->take_findings(), matcher);
    }
  }

  std::shared_ptr<CpuDriver> model_;  // null on a GPU
  std::shared_ptr<RecordingDriver> driver_;

 private:
  CpuModelOptions options_;
  std::vector<int> cards_;
};

}  // namespace draftgraph::test

#define DRAFTGRAPH_TEST_ON(suite, ...)                              \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                           ::draftgraph::test::detail::backend_name)

#define DRAFTGRAPH_TEST_EVERYWHERE(suite)                          \
  DRAFTGRAPH_TEST_ON(suite, ::draftgraph::test::Backend::CpuModel, \
                     ::draftgraph::test::Backend::OneGpu, ::draftgraph::test::Backend::TwoGpu)
