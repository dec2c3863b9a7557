// The records that describe a batch. They live in device memory, so one graph serves any requests.
#pragma once

#include <cstdint>

#include "draftgraph/buffer.hpp"

namespace draftgraph {

// A batch entry with this slot only fills out a bucket, and changes no request's state.
inline constexpr std::int32_t kPaddingSlot = -1;

struct Sampling {
  float temperature = 0;   // below 1e-6: greedy
  std::int32_t top_k = 0;  // 0: off
  float top_p = 1;         // 1: off
  std::uint64_t seed = 0;
};

// A request between two rounds.
struct Sequence {
  std::int32_t slot = kPaddingSlot;
  std::int32_t position = 0;  // of the anchor; the target has run on everything before it
  std::int32_t anchor = 0;    // the newest token
  std::uint32_t round = 0;    // keys the random draws, so it must differ from round to round
  Sampling sampling;
};

// Why a sequence's drafts cannot be used. They are still valid token ids.
// NOLINTNEXTLINE(performance-enum-size): kernels write it as an int32
enum class DraftFault : std::int32_t {
  None,
  Logits,   // they were NaN, or had no finite maximum
  Anchor,   // it is not in the vocabulary
  NoRoom,   // there is no such slot, or it had no room for some rows; lasts until its release
  Stalled,  // the rank gave up a wait, usually for a peer; lasts until Rank::reset()
};

// Consecutive positions of one request.
struct Span {
  std::int32_t slot = kPaddingSlot;
  std::int32_t start = 0;
  std::int32_t count = 0;
};

// Which positions a matrix's rows stand for. Each Span has `rows_each` rows, of which the first
// `count` are real and the rest padding.
struct RowLayout {
  Buffer spans;
  int sequences = 0;
  int rows_each = 0;

  int rows() const noexcept { return sequences * rows_each; }
};

}  // namespace draftgraph
