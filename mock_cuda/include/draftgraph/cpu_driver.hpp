#pragma once

#include <memory>

#include "draftgraph/driver.hpp"

namespace draftgraph {

// A CPU model of 1 to 64 GPUs. Launches run their CPU steps, and only once somebody waits for
// them, so a missing synchronize reads stale data every time rather than now and then.
std::shared_ptr<Driver> make_cpu_driver(int device_count);

}  // namespace draftgraph
