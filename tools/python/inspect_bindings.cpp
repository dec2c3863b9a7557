#include "python/inspect_bindings.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "draft/dspark.hpp"
#include "draftgraph/error.hpp"
#include "engine/target.hpp"
#include "model/safetensors.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

std::vector<std::string> architectures_of(const Checkpoint& checkpoint) {
  return JsonFile::read(checkpoint, "config.json").texts("architectures");
}

bool is_drafter(const Checkpoint& checkpoint) {
  return std::ranges::count(architectures_of(checkpoint), kDSparkArchitecture) > 0;
}

DecoderConfig config_of(const Checkpoint& checkpoint) {
  if (is_drafter(checkpoint)) return read_dspark_config(checkpoint).decoder;
  expect_architecture(JsonFile::read(checkpoint, "config.json"), kTargetArchitecture,
                      concat("drafter must be ", kDSparkArchitecture, ", and a target"));
  return read_target_config(checkpoint);
}

std::map<std::string, int> sizes_of(const Checkpoint& checkpoint) {
  const DecoderConfig config = config_of(checkpoint);
  return {{"layers", config.layers},         {"hidden_size", config.hidden_size},
          {"mlp_size", config.mlp_size},     {"heads", config.heads},
          {"kv_heads", config.kv_heads},     {"head_size", config.head_size},
          {"vocabulary", config.vocabulary}, {"max_positions", config.max_positions}};
}

// Each as its first index and its count.
std::map<std::string, std::pair<int, int>> shard_of(const Checkpoint& checkpoint, int rank,
                                                    int world_size) {
  const auto [heads, kv_heads, mlp, vocabulary] =
      shard_decoder(config_of(checkpoint), rank, world_size, checkpoint.name());
  const auto pair = [](Range range) { return std::pair(range.first, range.count); };
  return {{"heads", pair(heads)},
          {"kv_heads", pair(kv_heads)},
          {"mlp", pair(mlp)},
          {"vocabulary", pair(vocabulary)}};
}

// Each one's type, shape and bytes.
auto stored_tensors(const std::filesystem::path& folder) {
  std::vector<std::tuple<std::string, std::vector<std::int64_t>, std::int64_t>> listed;
  for (const auto& [name, tensor] : list_tensors(folder)) {
    listed.emplace_back(tensor.dtype, tensor.shape, tensor.bytes);
  }
  return listed;
}

}  // namespace

void bind_inspection(nb::module_& module) {
  module.def("architectures_of", &architectures_of, "checkpoint"_a);
  module.def("is_drafter", &is_drafter, "checkpoint"_a);
  module.def("sizes_of", &sizes_of, "checkpoint"_a);
  module.def("shard_of", &shard_of, "checkpoint"_a, "rank"_a, "world_size"_a);
  module.def("stored_tensors", &stored_tensors, "folder"_a);
}

}  // namespace draftgraph::python
