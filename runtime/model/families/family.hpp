// Each .cpp file in this folder is a family of models. NAME.cpp defines `Family NAME()` in
// draftgraph::families, and the build finds it.
#pragma once

#include "model/layers/decoder_config.hpp"

namespace draftgraph {

struct Family {
  std::vector<std::string> model_types;
  std::vector<std::string> architectures;  // the usual one first
  // Reads the keys that describe the layers. A key that nothing reads is refused afterwards.
  DecoderConfig (*read)(const JsonFile& config) = nullptr;
};

namespace families {

const std::vector<Family>& all();

}  // namespace families
}  // namespace draftgraph
