// The records in which kernels read a batch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"
#include "draftgraph/batch.hpp"

namespace draftgraph {

// The defaults are those of a Batch that leaves these out.
struct SeededSampling {
  float temperature = 0;      // below 1e-6: greedy
  std::int32_t top_k = 0;     // 0: off
  float top_p = 1;            // 1: off
  bool is_penalised = false;  // few are, so their Penalties are kept elsewhere
  std::uint64_t seed = 0;
};

DRAFTGRAPH_PORTABLE inline bool is_greedy(const SeededSampling& sampling) {
  return !(sampling.temperature >= 1e-6F);
}

// A NaN would pass for greedy, or for no top-p.
DRAFTGRAPH_PORTABLE inline bool is_valid(const SeededSampling& sampling) {
  if (is_greedy(sampling)) return sampling.temperature < 1;
  return sampling.top_p >= 0 && sampling.top_p <= 1;
}

// One entry of a Batch.
struct Sequence {
  std::int32_t slot = kPaddingSlot;
  std::int32_t position = 0;
  std::int32_t anchor = 0;
  std::uint32_t round = 0;
  SeededSampling sampling;
};

// Consecutive positions of one request.
struct Span {
  std::int32_t slot = kPaddingSlot;
  std::int32_t start = 0;
  std::int32_t count = 0;
};

// The member at `offset` of each of `count` records.
template <typename Record>
Matrix member_of(const Buffer& records, int count, std::size_t offset, DType dtype = DType::I32) {
  return {records.slice(offset, sizeof(Record) * count - offset), dtype, count, 1,
          static_cast<int>(sizeof(Record) / size_of(dtype))};
}

inline Batch as_batch(const Buffer& sequences, int count) {
  const auto member = [&](std::size_t offset, DType dtype = DType::I32) {
    return member_of<Sequence>(sequences, count, offset, dtype);
  };
  return {member(offsetof(Sequence, slot)),
          member(offsetof(Sequence, position)),
          member(offsetof(Sequence, anchor)),
          member(offsetof(Sequence, sampling.temperature), DType::F32),
          member(offsetof(Sequence, sampling.seed), DType::I64),
          member(offsetof(Sequence, sampling.top_k)),
          member(offsetof(Sequence, sampling.top_p), DType::F32),
          member(offsetof(Sequence, round))};
}

// `tokens` has an int32 for each of `rows`.
inline TapRows as_tap_rows(const Buffer& spans, int count, const Buffer& tokens = {},
                           int rows = 0) {
  return {member_of<Span>(spans, count, offsetof(Span, slot)),
          member_of<Span>(spans, count, offsetof(Span, start)),
          member_of<Span>(spans, count, offsetof(Span, count)),
          {},
          rows > 0 ? Matrix{tokens, DType::I32, rows, 1, 1} : Matrix{}};
}

}  // namespace draftgraph
