// Which of its target's layers a drafter reads. Some keys count layer inputs, and some outputs.
#pragma once

#include <span>

#include "draft/dialects/dialect.hpp"
#include "model/checkpoint/settings.hpp"

namespace draftgraph {

struct TapLayers {
  std::vector<int> outputs;  // -1 is the embedding; empty if that takes a target's layer count
  std::string source;        // as in DrafterSpec
  std::vector<std::string> warnings;
};

struct TapQuestion {
  Dialect dialect;
  int target_layers = 0;  // zero if it is not known
  int draft_layers = 0;
  std::span<const int> given;  // by the caller, in place of what the config says
};

TapLayers read_tap_layers(const Settings& settings, const TapQuestion& question);

}  // namespace draftgraph
