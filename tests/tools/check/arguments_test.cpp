#include "check/arguments.hpp"

#include <cupti.h>
#include <gtest/gtest.h>

#include "check/recording.hpp"

namespace draftgraph::check {
namespace {

template <typename Pointer>
Pointer handle(std::uintptr_t value) {
  return reinterpret_cast<Pointer>(value);  // NOLINT(performance-no-int-to-ptr)
}

template <typename Arguments>
std::string decoded(std::string_view name, const Arguments& arguments, int result = 0) {
  DriverCall call{.result = result};
  function_named(name).decode(&arguments, call);
  return to_line(call);
}

TEST(DriverArguments, ALaunchNamesItsStreamDirectlyOrInItsConfig) {
  const std::string expected = R"({"action":"Work","op":"a kernel","stream":70})";
  auto* stream = handle<CUstream>(70);
  EXPECT_EQ(decoded("cuLaunchKernel", cuLaunchKernel_params{.hStream = stream}), expected);
  const CUlaunchConfig config{.hStream = stream};
  EXPECT_EQ(decoded("cuLaunchKernelEx", cuLaunchKernelEx_params{.config = &config}), expected);
}

TEST(DriverArguments, TheNullStreamIsTheDefaultOneThatTheCallerWasBuiltWith) {
  EXPECT_EQ(decoded("cuMemsetD8Async", cuMemsetD8Async_params{}),
            R"({"action":"Work","op":"fill","stream":1})");
  EXPECT_EQ(decoded("cuMemsetD8Async_ptsz", cuMemsetD8Async_ptsz_params{}),
            R"({"action":"Work","op":"fill","stream":2})");
  EXPECT_EQ(decoded("cuMemcpyDtoD_v2_ptds", cuMemcpyDtoD_v2_ptds_params{}),
            R"({"action":"Work","op":"copy","stream":2})");
}

TEST(DriverArguments, OutputsAreReadOnlyAfterSuccess) {
  CUdeviceptr address = 4096;
  EXPECT_EQ(decoded("cuMemAlloc_v2", cuMemAlloc_v2_params{&address, 64}),
            R"({"action":"Allocate","address":4096,"bytes":64})");
  EXPECT_EQ(decoded("cuMemAlloc_v2", cuMemAlloc_v2_params{nullptr, 64}, 1),
            R"({"action":"Allocate","result":1})");
  EXPECT_EQ(decoded("cuStreamCreate", cuStreamCreate_params{}, 1),
            R"({"action":"CreateStream","result":1})");
  EXPECT_EQ(decoded("cuEventCreate", cuEventCreate_params{}, 1),
            R"({"action":"CreateEvent","result":1})");
  EXPECT_EQ(decoded("cuLaunchKernelEx", cuLaunchKernelEx_params{}, 1),
            R"({"action":"Work","op":"a kernel","result":1,"stream":1})");
}

TEST(DriverArguments, EachKindOfMemoryHasItsAddressAndSize) {
  CUdeviceptr address = 4096;
  std::size_t pitch = 512;
  void* host = handle<void*>(8192);
  EXPECT_EQ(decoded("cuMemAllocPitch_v2", cuMemAllocPitch_v2_params{&address, &pitch, 100, 3, 4}),
            R"({"action":"Allocate","address":4096,"bytes":1536})");
  EXPECT_EQ(decoded("cuMemHostAlloc", cuMemHostAlloc_params{&host, 64, 0}),
            R"({"action":"Allocate","address":8192,"bytes":64,"memory":"Pinned"})");
  EXPECT_EQ(decoded("cuMemHostRegister_v2", cuMemHostRegister_v2_params{host, 64, 0}),
            R"({"action":"Allocate","address":8192,"bytes":64,"memory":"Registered"})");
  EXPECT_EQ(decoded("cuMemMap", cuMemMap_params{.ptr = address, .size = 64}),
            R"({"action":"Allocate","address":4096,"bytes":64,"memory":"Mapped"})");
  EXPECT_EQ(decoded("cuMemUnmap", cuMemUnmap_params{address, 64}),
            R"({"action":"Release","address":4096,"bytes":64})");
  EXPECT_EQ(decoded("cuMemFreeAsync", cuMemFreeAsync_params{address, handle<CUstream>(70)}),
            R"({"action":"Release","address":4096,"op":"free","stream":70})");
}

TEST(DriverArguments, ExternalEventsAreMarked) {
  auto* stream = handle<CUstream>(70);
  auto* event = handle<CUevent>(80);
  EXPECT_EQ(decoded("cuStreamWaitEvent", cuStreamWaitEvent_params{stream, event, 0}),
            R"({"action":"WaitForEvent","event":80,"stream":70})");
  EXPECT_EQ(decoded("cuStreamWaitEvent_ptsz",
                    cuStreamWaitEvent_ptsz_params{stream, event, CU_EVENT_WAIT_EXTERNAL}),
            R"({"action":"WaitForEvent","event":80,"external":true,"stream":70})");
  EXPECT_EQ(decoded("cuEventRecordWithFlags",
                    cuEventRecordWithFlags_params{event, stream, CU_EVENT_RECORD_EXTERNAL}),
            R"({"action":"RecordEvent","event":80,"external":true,"stream":70})");
}

TEST(DriverArguments, GraphsAndTheirInstancesAreToldApart) {
  auto* graph = handle<CUgraph>(90);
  auto* instance = handle<CUgraphExec>(91);
  EXPECT_EQ(decoded("cuGraphInstantiateWithFlags",
                    cuGraphInstantiateWithFlags_params{&instance, graph, 0}),
            R"({"action":"Instantiate","graph":90,"instance":91})");
  EXPECT_EQ(decoded("cuGraphExecUpdate_v2", cuGraphExecUpdate_v2_params{instance, graph, nullptr}),
            R"({"action":"Update","graph":90,"instance":91})");
  EXPECT_EQ(decoded("cuGraphLaunch", cuGraphLaunch_params{instance, nullptr}),
            R"({"action":"Replay","instance":91,"op":"a graph launch","stream":1})");
}

TEST(DriverArguments, AnUnknownCallKeepsOnlyItsResult) {
  EXPECT_EQ(decoded("cuSomethingNew_ptsz", 0, 900), R"({"result":900})");
}

}  // namespace
}  // namespace draftgraph::check
