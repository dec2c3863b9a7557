// Finds the family of a plain language model, and reads its config.json with that.
#pragma once

#include "model/families/family.hpp"

namespace draftgraph {

// The first of `architectures`, or else the `model_type`.
std::string architecture_of(const JsonFile& config);

// By an architecture or a model type. Both are null for what is no plain language model.
const Family* family_named(const std::string& name);
const Family* family_of(const JsonFile& config);
// For errors.
std::string family_names();

// Refuses, by name, any setting that could change the results and is not implemented.
DecoderConfig read_language_model(const Checkpoint& checkpoint);

}  // namespace draftgraph
