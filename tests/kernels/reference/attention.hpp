#pragma once

#include "attention/attention.hpp"
#include "kernels/reference/reference.hpp"

namespace draftgraph::test::reference {

void attend(Reference& reference, const Matrix& queries, const kernels::PagedKv& kv, int layer,
            const RowLayout& layout, kernels::Visibility visibility, const Matrix& out,
            const Buffer& first_rows = {});

}  // namespace draftgraph::test::reference
