// Keeps the calls that would invalidate a capture out of it.
#pragma once

#include <functional>
#include <string_view>

#include "draftgraph/driver.hpp"

namespace draftgraph {

// For code that waits or allocates: throws, and so fails the capture, if this thread has an intent.
void refuse_during_capture(std::string_view call);
// Runs `release` now, or when this thread's intent ends: a free would invalidate its capture.
// What a forked child has inherited from `owner` is never released.
void release_outside_capture(const Driver& owner, std::function<void()> release) noexcept;

}  // namespace draftgraph
