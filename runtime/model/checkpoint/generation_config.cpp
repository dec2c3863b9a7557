#include "model/checkpoint/generation_config.hpp"

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/key_audit.hpp"
#include "model/checkpoint/known_keys.hpp"

namespace draftgraph {

JsonFile read_generation_config(const Checkpoint& target) {
  return JsonFile::read(target,
                        target.read_text(kGenerationFile) ? kGenerationFile : "config.json");
}

kernels::Penalties read_penalties(const JsonFile& config) {
  using kernels::Penalties;
  const auto subtracted = [&](const char* key) {
    return config.number(key, -Penalties::kMostSubtracted, Penalties::kMostSubtracted, 0);
  };
  return {static_cast<float>(config.number("repetition_penalty", Penalties::kLeastRepetition,
                                           Penalties::kMostRepetition, 1)),
          static_cast<float>(subtracted("presence_penalty")),
          static_cast<float>(subtracted("frequency_penalty"))};
}

std::vector<std::string> advised_sampling(const Checkpoint& target) {
  constexpr auto kKeys = std::to_array<Neutral>({{"top_k"}, {"top_p", "1"}});
  return keys_in_effect(read_generation_config(target), kKeys);
}

std::string explain_unsupported(const std::vector<std::string>& keys) {
  std::string names;
  std::string patch;
  for (const std::string& key : keys) {
    names += key + ", ";
    patch += concat(patch.empty() ? "" : ", ", '"', key, "\": null");
  }
  return concat("the target's generation config sets ", names,
                "which would change the text but cannot be applied; to go without, give the "
                "generation config override {",
                patch, "}");
}

}  // namespace draftgraph
