// Bounds on settings: above real use, and low enough that sizes multiply without overflow.
#pragma once

#include <string_view>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHiddenSize = 1 << 16;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadSize = 1024;
inline constexpr int kMaxMlpSize = 1 << 18;
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxVocabulary = 1 << 21;
inline constexpr int kMaxKvTokens = 1 << 30;
inline constexpr int kMaxSlots = 4096;
inline constexpr int kMaxBatch = 1024;
inline constexpr int kMaxDrafts = 64;
inline constexpr int kMaxRows = kMaxBatch * (kMaxDrafts + 1);
inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxPageTokens = 1 << 14;

// NaN is refused too.
template <typename Number>
void expect_within(std::string_view what, Number value, Number least, Number most) {
  if (value >= least && value <= most) return;
  fail(ErrorCode::InvalidInput, what, " must be from ", least, " to ", most, ", not ", value);
}

}  // namespace draftgraph
