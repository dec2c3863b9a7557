// Which of a checkpoint's matrices are stored as two factors. docs/compress.md has the format.
#pragma once

#include <map>
#include <string>

#include "model/checkpoint/json_file.hpp"

namespace draftgraph {

inline constexpr const char* kFactoringKey = "draftgraph_low_rank";
inline constexpr int kFactoringVersion = 1;
inline constexpr const char* kHeadKey = "lm_head";

struct Factoring {
  std::map<std::string, int> ranks;  // by matrix
  int shortlist = 0;                 // with a factored head

  // Empty for an ordinary config.
  static Factoring read(const JsonFile& config, int layers);
  // Zero for a dense matrix.
  int rank_of(const std::string& key) const { return ranks.contains(key) ? ranks.at(key) : 0; }
};

}  // namespace draftgraph
