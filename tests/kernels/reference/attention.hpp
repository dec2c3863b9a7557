#pragma once

#include "kernels/reference/reference.hpp"
#include "ops/attention.hpp"

namespace draftgraph::test::reference {

void attend(Reference& reference, const Matrix& queries, const kernels::PagedKv& kv, int layer,
            const RowLayout& layout, kernels::Visibility visibility, const Matrix& out,
            const Buffer& first_rows = {});

}  // namespace draftgraph::test::reference
