// Stands in for CUPTI, and for the few calls that the injected library makes of the driver.
#pragma once

#include <cupti.h>

#include <functional>
#include <set>
#include <vector>

namespace draftgraph::test {

struct FakeDriver {
  CUpti_CallbackFunc subscriber = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> enabled;
  CUstream capturing = nullptr;
  // Every graph is one node, of the kernel `scale` with these parameters.
  std::vector<std::vector<CUdeviceptr>> parameters;
  bool packs_parameters = false;

  // Reports a runtime call and the driver call inside it, as far as they are enabled.
  void call(
      CUpti_CallbackId runtime_call, CUpti_CallbackId driver_call, const void* arguments,
      CUresult result = CUDA_SUCCESS, const std::function<void()>& meanwhile = [] {}) const;
};

FakeDriver& fake_driver();

}  // namespace draftgraph::test
