// Tells from a config.json what kind of drafter it describes.
#pragma once

#include "draft/dialects/dialect.hpp"

namespace draftgraph {

inline constexpr const char* kLookupArchitecture = "PromptLookup";

// None for a plain language model, for prompt lookup and for an unknown architecture.
std::optional<Dialect> dialect_of(const JsonFile& config);
// Whether it can be nothing else, as a plain language model can. It need not be supported.
bool is_drafter_only(const JsonFile& config);
[[noreturn]] void refuse_as_drafter(const JsonFile& config);

}  // namespace draftgraph
