// The kernels and variables that nvcc's start-up code registers.
#pragma once

#include "draftgraph/twin.hpp"
#include "sim/cudart/api.hpp"
#include "sim/signature.hpp"

namespace draftgraph::sim {

struct Kernel {
  std::string mangled;
  Signature signature;
  int architecture = 0;  // that it was compiled for, such as 75
  int max_dynamic_shared_bytes = 48 << 10;

  std::vector<std::size_t> twin_sizes;
  std::function<void(const TwinLaunch&, void**)> twin;
};

struct Variable {
  void* address = nullptr;
  std::size_t size = 0;
};

// Both are called inside the model, and refuse what was not registered.
Kernel& find_kernel(const void* function);
// The current device's copy.
Variable find_variable(Call& call, const void* symbol);

}  // namespace draftgraph::sim
