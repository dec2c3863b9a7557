#pragma once

#include "attention/attention.hpp"
#include "kernels/reference/reference.hpp"

namespace draftgraph::test {
namespace reference {

// The reference needs no plan, so this only keeps the arguments.
struct AttentionPlan {
  kernels::RowPlan rows;
  kernels::Mask mask;
  Matrix out;
};

inline AttentionPlan plan_attention(Reference& /*reference*/, const kernels::RowPlan& rows,
                                    const kernels::Mask& mask, const kernels::CacheGroup& /*kv*/,
                                    const Matrix& out) {
  return {rows, mask, out};
}

void attend(Reference& reference, const Matrix& queries, const kernels::CacheGroup& kv,
            const AttentionPlan& plan);

}  // namespace reference

// So that one generic lambda can plan with either a Pipeline or a Reference.
inline kernels::AttentionPlan plan_attention(kernels::Pipeline& pipeline,
                                             const kernels::RowPlan& rows,
                                             const kernels::Mask& mask,
                                             const kernels::CacheGroup& kv, const Matrix& out) {
  pipeline.flush();
  return kernels::plan_attention(pipeline.recorder(), rows, mask, kv, out);
}

}  // namespace draftgraph::test
