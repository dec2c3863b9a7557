// Counter-based draws. They depend on the request alone, never on its rank or place in a batch.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/portable.hpp"
#include "core/sequence.hpp"

namespace draftgraph::kernels {

using RandomBits = std::array<std::uint32_t, 4>;

// Philox4x32-10 (Salmon et al., SC 2011). cuRAND has it, but twins build without the toolkit.
DRAFTGRAPH_PORTABLE inline RandomBits philox(RandomBits counter, std::uint64_t key) {
  auto key_low = static_cast<std::uint32_t>(key);
  auto key_high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter[1] ^ key_low,
               static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter[3] ^ key_high,
               static_cast<std::uint32_t>(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

enum class Purpose : std::uint8_t { DraftToken, Acceptance, NextToken };

// One draw serves this many consecutive tokens, so vocabulary shards start at a multiple of it.
inline constexpr int kTokensPerDraw = 4;

// Word i is for token `token - token % 4 + i`. `offset` counts positions from the anchor.
DRAFTGRAPH_PORTABLE inline RandomBits draw(const Sequence& sequence, int offset, Purpose purpose,
                                           int token) {
  return philox({static_cast<std::uint32_t>(token / kTokensPerDraw),
                 static_cast<std::uint32_t>(sequence.position + offset), sequence.round,
                 static_cast<std::uint32_t>(purpose)},
                sequence.sampling.seed);
}

// Strictly between 0 and 1, and finest near 0.
DRAFTGRAPH_PORTABLE inline float uniform(std::uint32_t bits) {
  return fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
}

// The argmax of log-weights plus this noise is a draw in proportion to the weights. Large values
// come from small uniforms, so that rare tokens keep their chance.
DRAFTGRAPH_PORTABLE inline float gumbel(std::uint32_t bits) {
  const float u = uniform(bits);
#ifdef __CUDA_ARCH__
  // The same to within 3e-6, in a third of the instructions. The hardware's logarithm is too coarse
  // near 1, so there -log(1 - u) is its series, u + u^2 / 2 + ...
  float series = 1.0F / 8;
#pragma unroll
  for (int power = 7; power > 0; --power) series = series * u + 1.0F / static_cast<float>(power);
  return -logarithm(u < 0.2F ? series * u : -logarithm(1 - u));
#else
  return -logf(-log1pf(-u));
#endif
}

}  // namespace draftgraph::kernels
