// Reads the arguments of the driver calls that the rules care about, as CUPTI passes them.
#pragma once

#include <string_view>

#include "check/driver_call.hpp"

namespace draftgraph::check {

struct Function {
  Action action = Action::Other;
  std::string_view op;  // what it puts on its stream; a kernel's name replaces kKernelOp
  Memory memory = Memory::Device;
  void (*read)(const void* arguments, DriverCall& call) = nullptr;
  bool has_stream = false;
  Handle default_stream = kLegacyStream;

  // `call.result` must be set: a call that failed has no outputs.
  void decode(const void* arguments, DriverCall& call) const;
};

constexpr std::string_view kKernelOp = "a kernel";

// One that is not known still has its result looked at.
Function function_named(std::string_view name);

}  // namespace draftgraph::check
