// Exceptions stop at the C interface, and become statuses. Callbacks' statuses go the other way.
#pragma once

#include <functional>

#include "draftgraph/draftgraph.h"

namespace draftgraph::c {

dg_status status_of(const std::function<void()>& call) noexcept;

// Throws unless `callback` returns DG_OK, with the text of the call that failed in it, if one did.
void expect_ok(const std::function<dg_status()>& callback);

}  // namespace draftgraph::c
