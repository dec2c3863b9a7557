// Accounts for the keys of a config that its reader has not used.
#pragma once

#include <string>
#include <vector>

#include "model/checkpoint/json_file.hpp"

namespace draftgraph {

// What `compress` has stored must always open, and it has whatever keys its source had. So such a
// config tolerates doubts, which become warnings.
JsonFile read_config(const Checkpoint& checkpoint);

// Call it after all reading. Each key left must be inert, or turn off a feature that is not
// implemented. Any other is doubted by name. Returns warnings, with the doubts that were tolerated.
std::vector<std::string> audit_keys(const JsonFile& config);

// Whether it is a penalty, or a generation setting that is refused.
bool is_for_generation(std::string_view key);

struct Neutral;
// Those of the table that the config sets to a value that does something.
std::vector<std::string> keys_in_effect(const JsonFile& config, std::span<const Neutral> table);

}  // namespace draftgraph
