#include "model/factoring.hpp"

#include <limits>

#include "draftgraph/internal/fail.hpp"
#include "model/limits.hpp"

namespace draftgraph {

Factoring Factoring::read(const JsonFile& config) {
  if (!config.has(kFactoringKey)) return {};
  const JsonFile stored = config.object(kFactoringKey);
  const int version = stored.integer("format_version", 1, std::numeric_limits<int>::max());
  if (version > kFactoringVersion) {
    stored.refuse("format_version", concat("is ", version, ", but this release reads up to ",
                                           kFactoringVersion, "; upgrade draftgraph"));
  }
  Factoring factoring;
  const JsonFile ranks = stored.object("ranks");
  for (const std::string& key : ranks.keys())
    factoring.ranks[key] = ranks.integer(key, 1, kMaxHiddenSize);
  if (ranks.has(kHeadKey)) factoring.shortlist = stored.integer("shortlist", 1, kMaxVocabulary);
  return factoring;
}

}  // namespace draftgraph
