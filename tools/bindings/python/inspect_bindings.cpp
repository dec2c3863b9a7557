#include "bindings/python/inspect_bindings.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "draft/config/drafter_config.hpp"
#include "model/checkpoint/given_config.hpp"
#include "model/checkpoint/safetensors.hpp"
#include "model/layers/sharding.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

// What a model's config says, whichever kind it is.
struct Outline {
  std::string architecture;
  std::string name;
  DecoderConfig decoder;
  std::optional<DrafterSpec> drafter;  // none for a target
  std::vector<Flip> flips;

  std::map<std::string, int> sizes() const {
    const LayerSpec layer = decoder.layers.empty() ? LayerSpec{} : decoder.layers.front();
    int window = 0;
    for (const LayerSpec& one : decoder.layers)
      window = std::max(window, one.attention.mask.window);
    return {{"window", window},
            {"layers", decoder.layer_count()},
            {"hidden_size", decoder.hidden_size},
            {"mlp_size", layer.mlp.size},
            {"heads", layer.attention.heads},
            {"kv_heads", layer.attention.kv_heads},
            {"head_size", layer.attention.head_size},
            {"vocabulary", decoder.vocabulary},
            {"max_positions", decoder.max_positions}};
  }

  // Each as its first index and its count.
  std::map<std::string, std::pair<int, int>> shard(int rank, int world_size) const {
    const auto [layers, vocabulary] = shard_decoder(decoder, rank, world_size, name);
    const auto [heads, kv_heads, mlp] = layers.at(0);
    const auto pair = [](Range range) { return std::pair(range.first, range.count); };
    return {{"heads", pair(heads)},
            {"kv_heads", pair(kv_heads)},
            {"mlp", pair(mlp)},
            {"vocabulary", pair(vocabulary)}};
  }
};

// Without `as_drafter`, a plain language model counts as a target.
Outline outline_of(const Checkpoint& checkpoint, bool as_drafter, const Checkpoint* target,
                   int draft_tokens, std::vector<int> taps) {
  const JsonFile file = JsonFile::read(checkpoint, "config.json");
  const bool is_named = file.has("architectures") || !file.has("speculators_model_type");
  Outline outline{is_named ? architecture_of(file) : file.text("speculators_model_type"),
                  checkpoint.name()};
  if (!as_drafter && !is_drafter_only(file)) {
    outline.decoder = read_language_model(checkpoint);
    return outline;
  }
  const DrafterConfig config = outline_drafter(
      checkpoint, {.draft_tokens = draft_tokens, .target = target, .taps = std::move(taps)});
  outline.decoder = config.decoder;
  outline.drafter = config.spec;
  outline.flips = config.flips;
  return outline;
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
  nb::class_<Outline>(module, "Outline")
      .def_ro("architecture", &Outline::architecture)
      .def_ro("drafter", &Outline::drafter)
      .def_ro("flips", &Outline::flips)
      .def_prop_ro("sizes", &Outline::sizes)
      .def_prop_ro("borrows_embedding",
                   [](const Outline& self) { return self.decoder.borrows_embedding; })
      .def_prop_ro("borrows_head", [](const Outline& self) { return self.decoder.borrows_head; })
      .def("shard", &Outline::shard, "rank"_a, "world_size"_a);
  module.def("outline", &outline_of, "checkpoint"_a, "as_drafter"_a = false,
             "target"_a = nb::none(), "draft_tokens"_a = 0, "taps"_a = std::vector<int>());
  module.def(
      "config_only",
      [](const std::string& name, const nb::bytes& text) {
        return config_only(name, {text.c_str(), text.size()});
      },
      "name"_a, "text"_a);
  module.def("stored_tensors", &stored_tensors, "folder"_a);
}

}  // namespace draftgraph::python
