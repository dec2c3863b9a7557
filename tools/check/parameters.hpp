// Tells a kernel's pointers from the rest of its parameters, whose types the driver does not know.
// The unused bytes of a struct hold whatever the stack last did, often part or all of a pointer.
#pragma once

#include <cstddef>
#include <span>

#include "check/driver_call.hpp"

namespace draftgraph::check {

// `node.op` must be the kernel's name already.
void add_parameter(std::span<const std::byte> parameter, Node& node);

// Whether a struct's word that falls in the allocation at `start` should be believed.
bool is_pointer_into(Address start, Address member);

}  // namespace draftgraph::check
