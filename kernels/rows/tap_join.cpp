#include "rows/tap_join.hpp"

#include <bit>

#include "core/for_each.hpp"

namespace draftgraph::kernels {

TapJoin TapJoin::declare(Launch& launch, std::span<const Matrix> parts, const Matrix& joined) {
  if (parts.empty()) return {};
  const auto has_whole_words = [&](const Matrix& matrix) {
    return matrix.dtype == joined.dtype && size_of(matrix.dtype) == 2 &&
           matrix.columns % kLaneColumns == 0 && matrix.stride % kLaneColumns == 0 &&
           std::bit_cast<std::uintptr_t>(matrix.buffer.data()) % 16 == 0;
  };
  TapJoin join{.width = parts.front().columns,
               .dtype = parts.front().dtype,
               .joined = Elements::declare(launch, joined, AccessMode::Write),
               .moves_words = has_whole_words(joined)};
  for (const Matrix& part : parts) {
    join.parts.at(join.count++) = Elements::declare(launch, part, AccessMode::Read).values;
    join.moves_words &= has_whole_words(part);
  }
  return join;
}

void join_taps(Recorder& recorder, std::span<const Matrix> parts, int first_row,
               const Matrix& joined) {
  Launch launch{.name = "join_taps"};
  const TapRowsJoin action{TapJoin::declare(launch, parts, joined), first_row};
  launch_for_cells(recorder, launch, action, joined.rows, action.join.lanes());
}

}  // namespace draftgraph::kernels
