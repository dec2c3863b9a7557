#include "draftgraph/offload_policy.hpp"

#include <fstream>
#include <regex>

#include "draftgraph/testing.hpp"
#include "memory/offload_flags.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using testing::HasSubstr;
using testing::Return;

MemorySettings everything() {
  MemorySettings settings;
  for (const OffloadFlag& flag : kOffloadFlags) settings.offload.*flag.member = true;
  return settings;
}

// The backend's own device, which is discrete, and a made-up one that shares the host's memory.
class OffloadPolicyTest : public BackendTest {
 protected:
  static constexpr int kUnified = 7;

  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    mock_ = nice_mock(driver_);
    ON_CALL(*mock_, is_integrated(kUnified)).WillByDefault(Return(true));
    ON_CALL(*mock_, device_info(kUnified)).WillByDefault(Return(DeviceInfo{.name = "a board"}));
  }

  std::shared_ptr<MockDriver> mock_;
};
DRAFTGRAPH_TEST_ON(OffloadPolicyTest, Backend::CpuModel, Backend::OneGpu);

TEST_P(OffloadPolicyTest, ServingSettlesNothingYetAndOfflineWorkSettlesAtOnce) {
  EXPECT_EQ(OffloadPolicy::for_serving(everything()).settings(), everything());
  MemorySettings settled = everything();
  settled.offload.target_offload = settled.fuse_layers = false;
  EXPECT_EQ(OffloadPolicy::for_offline_work(everything()).settings(), settled);
}

TEST_P(OffloadPolicyTest, ListCoversEveryDeclaredFlag) {
  std::ifstream header(DRAFTGRAPH_SOURCE_DIR "/runtime/include/draftgraph/offload_policy.hpp");
  std::size_t declared = 0;
  for (std::string line; std::getline(header, line);) {
    declared += std::regex_search(line, std::regex(R"(bool \w+_offload\b)")) ? 1 : 0;
  }
  EXPECT_EQ(declared, kOffloadFlags.size());
  EXPECT_EQ(everything().offload, (OffloadFlags{true, true, true, true, true}));
}

TEST_P(OffloadPolicyTest, EachWorkerProbesItsOwnDeviceOnce) {
  EXPECT_CALL(*mock_, is_integrated(0)).Times(1);
  EXPECT_CALL(*mock_, is_integrated(kUnified)).Times(1);
  OffloadPolicy first = OffloadPolicy::for_serving({.offload = {.kv_offload = true}});
  OffloadPolicy second = first;
  for (int time = 0; time < 3; ++time) {
    EXPECT_THAT(first.finalize(*mock_, 0), HasSubstr("offloads kv: device 0"));
    EXPECT_THAT(second.finalize(*mock_, kUnified),
                HasSubstr("offloads nothing: device 7 (a board) shares the host's memory"));
  }
  EXPECT_TRUE(first.settings().offload.kv_offload);
  EXPECT_FALSE(second.settings().offload.kv_offload);
}

TEST_P(OffloadPolicyTest, UnifiedMemoryClearsEachFlagAndNothingElse) {
  std::vector<MemorySettings> cases{everything(), {}, {.pin_host_memory = false}};
  for (const OffloadFlag& flag : kOffloadFlags) cases.emplace_back().offload.*flag.member = true;
  for (MemorySettings asked : cases) {
    OffloadPolicy policy = OffloadPolicy::for_serving(asked);
    EXPECT_TRUE(policy.classify(*mock_, kUnified));
    asked.offload = {};
    EXPECT_EQ(policy.settings(), asked);
  }
}

TEST_P(OffloadPolicyTest, OverrideWinsWithoutAProbe) {
  EXPECT_CALL(*mock_, is_integrated).Times(0);
  EXPECT_TRUE(OffloadPolicy::for_serving({.unified_memory = true}).classify(*mock_, 0));
  EXPECT_FALSE(OffloadPolicy::for_serving({.unified_memory = false}).classify(*mock_, kUnified));
}

TEST_P(OffloadPolicyTest, DiscreteDeviceOrFailedProbeChangesNothing) {
  constexpr int kMissing = 99;
  for (const int device : {0, kMissing}) {
    OffloadPolicy policy = OffloadPolicy::for_serving(everything());
    EXPECT_FALSE(policy.classify(*mock_, device));
    EXPECT_EQ(policy.settings(), everything());
    EXPECT_THAT(policy.finalize(*mock_, device),
                HasSubstr(device == kMissing ? "could not be probed" : "has memory of its own"));
  }
}

TEST_P(OffloadPolicyTest, FinalizingClearsFirstAndSettlesConflictsSecond) {
  OffloadPolicy policy = OffloadPolicy::for_serving(everything());
  policy.finalize(*mock_, kUnified);
  EXPECT_EQ(policy.settings(), MemorySettings{});
  policy.finalize(*mock_, 0);
  EXPECT_EQ(policy.settings(), (MemorySettings{{false, true, true, true, true}, false}));
}

TEST_P(OffloadPolicyTest, NameThatCannotBeReadLeavesTheDecisionAlone) {
  EXPECT_CALL(*mock_, device_info)
      .WillOnce(testing::Throw(Error(ErrorCode::Device, "no")))
      .WillOnce(testing::Throw(std::bad_alloc()));
  OffloadPolicy policy = OffloadPolicy::for_serving(everything());
  for (int error = 0; error < 2; ++error) {
    EXPECT_THAT(policy.finalize(*mock_, kUnified), HasSubstr("nothing: device 7 shares"));
    EXPECT_EQ(policy.settings().offload, OffloadFlags{});
  }
}

}  // namespace
}  // namespace draftgraph::test
