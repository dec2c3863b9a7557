#pragma once

#include <map>
#include <memory>

#include "bindings/c/arguments.hpp"
#include "bindings/member.hpp"
#include "draftgraph/internal/fail.hpp"

// Other handles share it, so that they can be destroyed in any order.
// NOLINTNEXTLINE(readability-identifier-naming): the C header names it
struct dg_rank : draftgraph::Member, std::enable_shared_from_this<dg_rank> {
  using Member::Member;

  draftgraph::StreamView view(void* stream) const {
    if (stream != rank()->stream().handle && rank()->device_info().is_virtual) {
      draftgraph::fail(draftgraph::ErrorCode::InvalidInput,
                       "stream must be dg_rank_stream() on a virtual device");
    }
    return {rank()->device(), stream};
  }

  std::map<const void*, draftgraph::Buffer> created;  // by dg_matrix_create()
};
