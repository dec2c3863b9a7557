#include "python/inspect_bindings.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "draft/drafter_config.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/safetensors.hpp"
#include "model/sharding.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

// `target` is null for a target, and may be for a drafter.
DecoderConfig config_of(const Checkpoint& checkpoint, const Checkpoint* target) {
  const JsonFile file = JsonFile::read(checkpoint, "config.json");
  if (!is_drafter_only(file) && target == nullptr) return read_language_model(checkpoint);
  return outline_drafter(checkpoint, {.target = target}).decoder;
}

DrafterSpec spec_of(const Checkpoint& drafter, const Checkpoint* target, int draft_tokens) {
  return outline_drafter(drafter, {.draft_tokens = draft_tokens, .target = target}).spec;
}

bool needs_target(const Checkpoint& drafter) {
  const DrafterConfig config = outline_drafter(drafter, {});
  return config.decoder.borrows_embedding || config.decoder.borrows_head ||
         config.spec.taps.empty();
}

std::map<std::string, int> sizes_of(const Checkpoint& checkpoint, const Checkpoint* target) {
  const DecoderConfig config = config_of(checkpoint, target);
  return {{"layers", config.layers},         {"hidden_size", config.hidden_size},
          {"mlp_size", config.mlp_size},     {"heads", config.heads},
          {"kv_heads", config.kv_heads},     {"head_size", config.head_size},
          {"vocabulary", config.vocabulary}, {"max_positions", config.max_positions}};
}

// What can be told without the weights.
void check_config(const std::string& name, const nb::bytes& text) {
  const JsonFile file(name, {text.c_str(), text.size()});
  refuse_unsupported(file);
  if (is_drafter_only(file)) return;
  if (const std::optional<Family> family = family_of(file)) {
    read_decoder_config(file, *family);
  } else {
    file.refuse("architectures",
                concat("is ", architecture_of(file), ", but a target must be ", kFamilyNames,
                       ", and a drafter one of those or ", kDrafterNames));
  }
}

// Each as its first index and its count.
std::map<std::string, std::pair<int, int>> shard_of(const Checkpoint& checkpoint,
                                                    const Checkpoint* target, int rank,
                                                    int world_size) {
  const auto [heads, kv_heads, mlp, vocabulary] =
      shard_decoder(config_of(checkpoint, target), rank, world_size, checkpoint.name());
  const auto pair = [](Range range) { return std::pair(range.first, range.count); };
  return {{"heads", pair(heads)},
          {"kv_heads", pair(kv_heads)},
          {"mlp", pair(mlp)},
          {"vocabulary", pair(vocabulary)}};
}

// Each one's type, parameters and bytes.
auto stored_tensors(const std::filesystem::path& folder) {
  std::vector<std::tuple<std::string, std::int64_t, std::int64_t>> listed;
  for (const auto& [name, tensor] : list_tensors(folder)) {
    const std::int64_t values = std::accumulate(tensor.shape.begin(), tensor.shape.end(),
                                                std::int64_t{1}, std::multiplies());
    listed.emplace_back(tensor.dtype, is_derived(name) ? 0 : values, tensor.bytes);
  }
  return listed;
}

}  // namespace

void bind_inspection(nb::module_& module) {
  module.def(
      "architecture_of",
      [](const Checkpoint& checkpoint) {
        return architecture_of(JsonFile::read(checkpoint, "config.json"));
      },
      "checkpoint"_a);
  module.def(
      "is_drafter_only",
      [](const Checkpoint& checkpoint) {
        return is_drafter_only(JsonFile::read(checkpoint, "config.json"));
      },
      "checkpoint"_a);
  module.def("outline_drafter", &spec_of, "drafter"_a, "target"_a.none(), "draft_tokens"_a);
  module.def("needs_target", &needs_target, "drafter"_a);
  module.def("check_config", &check_config, "name"_a, "text"_a);
  module.def("sizes_of", &sizes_of, "checkpoint"_a, "target"_a.none());
  module.def("shard_of", &shard_of, "checkpoint"_a, "target"_a.none(), "rank"_a, "world_size"_a);
  module.def("stored_tensors", &stored_tensors, "folder"_a);
}

}  // namespace draftgraph::python
