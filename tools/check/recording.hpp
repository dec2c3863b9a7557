// Driver calls as JSON, so that what happened on a GPU can be checked again without one.
#pragma once

#include "check/driver_call.hpp"

namespace draftgraph::check {

// One line, without the fields that have their default values.
std::string to_line(const DriverCall& call);
DriverCall from_line(const std::string& line);

}  // namespace draftgraph::check
