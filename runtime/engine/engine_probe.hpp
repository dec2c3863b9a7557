#pragma once

#include <optional>

#include "draftgraph/engine.hpp"

namespace draftgraph {

// What benchmarks, but no user, may do with an Engine.
struct EngineProbe {
  // Puts events around the first rank's rounds. Call it before the first step.
  static void time_rounds(Engine& engine) noexcept;
  // The time between those, for the newest round whose results were read.
  static std::optional<double> last_round_ms(const Engine& engine) noexcept;
};

}  // namespace draftgraph
