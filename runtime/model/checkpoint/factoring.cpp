#include "model/checkpoint/factoring.hpp"

#include <limits>

#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

Factoring Factoring::read(const JsonFile& config, int layers) {
  if (!config.has(kFactoringKey)) return {};
  const JsonFile stored = config.object(kFactoringKey);
  const int version = stored.integer("format_version", 1, std::numeric_limits<int>::max());
  if (version > kFactoringVersion) {
    stored.refuse("format_version", concat("is ", version, ", but this release reads up to ",
                                           kFactoringVersion, "; upgrade draftgraph"));
  }
  Factoring factoring;
  const JsonFile ranks = stored.object("ranks");
  const auto read_rank = [&](const std::string& key) {
    if (ranks.has(key)) factoring.ranks[key] = ranks.integer(key, 1, kMaxHiddenSize);
  };
  read_rank(kHeadKey);
  for (int layer = 0; layer < layers; ++layer) {
    for (const char* part : {"attention_out", "mlp_in", "mlp_out"})
      read_rank(concat("layers.", layer, ".", part));
  }
  for (const JsonKey& key : ranks.unread()) key.refuse("is no matrix of this model");
  if (ranks.has(kHeadKey)) factoring.shortlist = stored.integer("shortlist", 1, kMaxVocabulary);
  return factoring;
}

}  // namespace draftgraph
