#include "kernels/comparison.hpp"

#include <iomanip>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::test {
namespace {

using reference::Bounded;
using reference::HostMatrix;

// What rounding to the output's type can have added.
double last_rounding(DType dtype, double found, Bounded expected) {
  if (size_of(dtype) > 2) return 0;
  const double size = std::min(std::abs(expected.value) + expected.error, std::abs(found));
  return reference::spacing(dtype, size) / 2;
}

}  // namespace

void Report::merge(const Report& other) {
  mismatches += other.mismatches;
  for (const auto& [name, ratio] : other.worst_ratios)
    worst_ratios[name] = std::max(worst_ratios[name], ratio);
}

Report compare(const std::string& name, const HostMatrix& found, const HostMatrix& before,
               const reference::Rows& expected) {
  std::string first;
  std::size_t count = 0;
  double worst = 0;
  for (int row = 0; row < found.rows; ++row) {
    if (expected[row].empty()) {
      if (!found.has_same_row(before, row) && count++ == 0)
        first = concat("row ", row, " should not have been written");
      continue;
    }
    const std::vector<double> values = found.row(row);
    for (int column = 0; column < found.columns; ++column) {
      const double value = values[column];
      const Bounded wanted = expected[row].at(column);
      if (value == wanted.value) continue;
      const double rounding = last_rounding(found.dtype, value, wanted);
      const double excess = std::abs(value - wanted.value) - rounding;
      if (excess > 0) worst = std::max(worst, excess / wanted.error);
      if ((excess <= wanted.error && std::isfinite(wanted.error)) || count++ > 0) continue;
      first = concat(std::setprecision(9), "row ", row, ", column ", column, " is ", value,
                     ", but should be ", wanted.value, std::setprecision(3), " to within ",
                     wanted.error + rounding);
    }
  }
  return {count == 0 ? "" : concat(name, ": ", first, " (", count, " wrong in all)\n"),
          {{name, worst}}};
}

Report compare_bits(const std::string& name, const HostMatrix& found, const HostMatrix& wanted,
                    const std::string& other) {
  for (int row = 0; row < found.rows; ++row) {
    if (!found.has_same_row(wanted, row))
      return {concat(name, ": row ", row, " has other bits than ", other, "\n")};
  }
  return {};
}

}  // namespace draftgraph::test
