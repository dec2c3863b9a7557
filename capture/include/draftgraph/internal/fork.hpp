// A forked child has copies of its parent's objects, but not their threads or their CUDA context,
// and shares their connections. So it may neither use them nor tear them down.
#pragma once

#include <sys/types.h>

#include "draftgraph/driver.hpp"

namespace draftgraph {

// getpid(), without the system call.
pid_t this_process() noexcept;

// Whether the driver, and so all that stands on it, was made before a fork.
bool is_inherited(const Driver& driver) noexcept;
void refuse_if_inherited(const Driver& driver);

}  // namespace draftgraph
