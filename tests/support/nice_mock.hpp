// Making a MockDriver takes seconds to compile, so only one file does.
#pragma once

#include "draftgraph/mock_driver.hpp"

namespace draftgraph::test {

// It sends every call that has no action of its own to `real`, if there is one.
std::shared_ptr<MockDriver> nice_mock(const std::shared_ptr<Driver>& real = nullptr);

}  // namespace draftgraph::test
