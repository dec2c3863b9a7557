// What the arguments of a call do not say, asked of the driver in ways that leave a capture alone.
#pragma once

#include "check/driver_call.hpp"

namespace draftgraph::check {

int current_device();
bool is_thread_relaxed();
// Sets `call.stream_state`, and `call.nodes` if the call's work was captured.
void ask_about_stream(DriverCall& call);
std::vector<Node> nodes_of(Handle graph);
std::string kernel_name(const char* mangled);

}  // namespace draftgraph::check
