// A server's own arrays as kernel arguments.
#pragma once

#include <algorithm>

#include "core/portable.hpp"
#include "core/sequence.hpp"

namespace draftgraph::kernels {

// A matrix of int32 or int64, which may be absent.
struct Integers {
  Strided<const void> values;
  bool is_wide = false;

  static Integers declare(Launch& launch, const Matrix& matrix) {
    if (!matrix.empty() && matrix.dtype != DType::I32 && matrix.dtype != DType::I64)
      refuse_dtype(launch.name + "'s integers", matrix.dtype);
    return {reads(launch, matrix), matrix.dtype == DType::I64};
  }

  DRAFTGRAPH_PORTABLE bool exists() const { return values.data != nullptr; }
  DRAFTGRAPH_PORTABLE std::int64_t whole(int row, int column = 0) const {
    return is_wide ? values.row<const std::int64_t>(row)[column]
                   : values.row<const std::int32_t>(row)[column];
  }
  // Saturates, so that a wild value cannot pass for a sound one, and two can be added.
  DRAFTGRAPH_PORTABLE int at(int row, int column = 0) const {
    constexpr std::int64_t kMost = (1 << 30) - 1;
    return static_cast<int>(std::max(-kMost, std::min(whole(row, column), +kMost)));
  }
};

struct BatchColumns {
  Integers slots;
  Integers positions;
  Integers anchors;
  Strided<const float> temperatures;
  Integers seeds;
  Integers top_k;
  Strided<const float> top_p;
  Integers rounds;

  static BatchColumns declare(Launch& launch, const Batch& batch) {
    return {Integers::declare(launch, batch.slots),   Integers::declare(launch, batch.positions),
            Integers::declare(launch, batch.anchors), reads<float>(launch, batch.temperatures),
            Integers::declare(launch, batch.seeds),   Integers::declare(launch, batch.top_k),
            reads<float>(launch, batch.top_p),        Integers::declare(launch, batch.rounds)};
  }

  DRAFTGRAPH_PORTABLE Sequence at(int row) const {
    Sequence sequence{slots.at(row), positions.at(row)};
    sequence.round =
        static_cast<std::uint32_t>(rounds.exists() ? rounds.whole(row) : sequence.position);
    read_settings(row, sequence);
    return sequence;
  }

  // The anchor, and how it samples.
  DRAFTGRAPH_PORTABLE void read_settings(int row, Sequence& sequence) const {
    if (anchors.exists()) sequence.anchor = anchors.at(row);
    if (temperatures.data != nullptr) {
      constexpr float kHottest = 1e30F;  // infinity would turn a masked logit into NaN
      sequence.sampling.temperature = std::min(*temperatures.row(row), +kHottest);
    }
    if (seeds.exists()) sequence.sampling.seed = seeds.whole(row);
    if (top_k.exists()) sequence.sampling.top_k = top_k.at(row);
    if (top_p.data != nullptr) sequence.sampling.top_p = *top_p.row(row);
  }
};

}  // namespace draftgraph::kernels
