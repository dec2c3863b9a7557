#pragma once

#include <vector>

#include "draftgraph/rank.hpp"
#include "rows/row_plan.hpp"

namespace draftgraph::bench {

// A plan that is made on the host, and so outlasts a step. Each span has `rows_each` rows.
inline kernels::RowPlan upload_plan(Rank& rank, const std::vector<Span>& spans, int rows_each) {
  std::vector<kernels::Row> rows;
  for (const Span& span : spans) {
    for (int offset = 0; offset < rows_each; ++offset)
      rows.push_back(kernels::Row::of(span, offset));
  }
  return {rank.allocate_copy(rows), static_cast<int>(rows.size()), static_cast<int>(spans.size()),
          rows_each};
}

}  // namespace draftgraph::bench
