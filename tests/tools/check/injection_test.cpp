// The injected library, from CUPTI's callbacks to the report.
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "fake_driver.hpp"

extern "C" int InitializeInjection();  // NOLINT(readability-identifier-naming)

#define CALL(runtime, driver, ...)                                                         \
  fake_driver().call(CUPTI_RUNTIME_TRACE_CBID_##runtime, CUPTI_DRIVER_TRACE_CBID_##driver, \
                     __VA_ARGS__)

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

// The library starts once in a process, so these tests share it.
class Injection : public testing::Test {
 protected:
  static constexpr CUdeviceptr kBuffer = 0x7000;

  Injection() {
    setenv("DRAFTGRAPH_CHECK_REPORTS", path_.c_str(), 1);
    InitializeInjection();
  }
  ~Injection() override { std::filesystem::remove(path_); }

  std::vector<std::string> findings() const {
    std::vector<std::string> found;
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) {
      const auto record = nlohmann::json::parse(line);
      if (record.contains("message")) found.push_back(record["message"]);
    }
    return found;
  }

  static bool is_watched(CUpti_CallbackId driver_call) {
    return fake_driver().enabled.contains({CUPTI_CB_DOMAIN_DRIVER_API, driver_call});
  }

  static void allocate(CUresult result = CUDA_SUCCESS) {
    CUdeviceptr address = kBuffer;
    const cuMemAlloc_v2_params arguments{&address, 256};
    CALL(cudaMalloc_v3020, cuMemAlloc_v2, &arguments, result);
  }

  static void release(const std::function<void()>& meanwhile = [] {}) {
    const cuMemFree_v2_params arguments{kBuffer};
    CALL(cudaFree_v3020, cuMemFree_v2, &arguments, CUDA_SUCCESS, meanwhile);
  }

  static void launch(CUstream stream) {
    const cuLaunchKernel_params arguments{.hStream = stream};
    CALL(cudaLaunchKernel_v7000, cuLaunchKernel, &arguments);
  }

  void capture(const std::function<void()>& body) {
    fake_driver().capturing = stream_;
    const cuStreamBeginCapture_v2_params begin{stream_, CU_STREAM_CAPTURE_MODE_GLOBAL};
    CALL(cudaStreamBeginCapture_v10000, cuStreamBeginCapture_v2, &begin);
    launch(stream_);
    body();
    fake_driver().capturing = nullptr;
    CUgraph graph = nullptr;
    const cuStreamEndCapture_params end{stream_, &graph};
    CALL(cudaStreamEndCapture_v10000, cuStreamEndCapture, &end);
    const cuGraphInstantiateWithFlags_params instantiate{&instance_, graph, 0};
    CALL(cudaGraphInstantiate_v12000, cuGraphInstantiateWithFlags, &instantiate);
  }

  void replay(const std::function<void()>& meanwhile = [] {}) {
    const cuGraphLaunch_params arguments{instance_, stream_};
    CALL(cudaGraphLaunch_v10000, cuGraphLaunch, &arguments, CUDA_SUCCESS, meanwhile);
  }

  std::vector<std::string> replay_after_free(std::vector<std::vector<CUdeviceptr>> parameters,
                                             bool packed = false) {
    fake_driver().parameters = std::move(parameters);
    fake_driver().packs_parameters = packed;
    allocate();
    capture([] {});
    release();
    replay();
    return findings();
  }

 private:
  std::string path_ = testing::TempDir() + "injection-" + std::to_string(getpid());
  CUstream stream_ = reinterpret_cast<CUstream>(this);
  CUgraphExec instance_ = nullptr;
};

TEST_F(Injection, LaunchesAreWatchedOnlyDuringACapture) {
  EXPECT_FALSE(is_watched(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
  capture([] { launch(CU_STREAM_PER_THREAD); });
  EXPECT_FALSE(is_watched(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
  EXPECT_THAT(findings(), ElementsAre(StartsWith("'scale' went to stream")));
}

TEST_F(Injection, ReplaysAreWatchedOnlyWhileOneCouldBeAFault) {
  fake_driver().parameters = {{kBuffer}};
  allocate();
  capture([] {});
  EXPECT_FALSE(is_watched(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch));
  release();
  EXPECT_THAT(findings(), IsEmpty());
  replay();
  EXPECT_THAT(findings(), ElementsAre(StartsWith("'scale' in a replayed graph uses allocation")));
  EXPECT_FALSE(is_watched(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch));
}

TEST_F(Injection, AStaleReplayIsWrittenBeforeItCanCrash) {
  fake_driver().parameters = {{kBuffer}};
  allocate();
  capture([] {});
  release();
  replay([&] { EXPECT_THAT(findings(), ElementsAre(HasSubstr("freed"))); });
}

TEST_F(Injection, AFreeThatIsToldLateDoesNotTakeTheNextOwnersMemory) {
  fake_driver().parameters = {{kBuffer}};
  allocate();
  std::thread next_owner;
  release([&] {
    next_owner = std::thread([] { allocate(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  });
  next_owner.join();
  capture([] {});
  release();
  replay();
  EXPECT_THAT(findings(), ElementsAre(HasSubstr("freed")));
}

TEST_F(Injection, APointerIsFoundInAStructAmongPackedParameters) {
  EXPECT_THAT(replay_after_free({{3}, {1, kBuffer + 255, 2}}, true),
              ElementsAre(HasSubstr("freed")));
}

TEST_F(Injection, AnotherThreadsCallIsNamedAsTheProgramWroteIt) {
  capture([] { std::thread([] { allocate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); }).join(); });
  EXPECT_THAT(
      findings(),
      ElementsAre(testing::ContainsRegex("^cudaMalloc was called on thread [2-9] while thread 1")));
}

TEST_F(Injection, ACallThatItDoesNotKnowCanStillBeTheCulprit) {
  capture([] { CALL(INVALID, cuModuleLoad, nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); });
  EXPECT_THAT(findings(), ElementsAre(StartsWith("cuModuleLoad was called while this thread")));
}

}  // namespace
}  // namespace draftgraph::test
