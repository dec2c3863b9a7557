#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/matrix.hpp"

namespace draftgraph {

// A dense row-major tensor in host memory.
struct HostTensor {
  DType dtype = DType::F32;
  std::shared_ptr<const std::byte> data;
};

// A model's settings and weights, in Hugging Face's names. Ranks may read one at the same time.
class DRAFTGRAPH_API Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // What errors call it.
  virtual std::string name() const = 0;
  // The text of a file such as config.json, if there is one.
  virtual std::optional<std::string> read_text(const std::string& file) const = 0;
  virtual bool has_tensor(const std::string& tensor) const = 0;
  // So that a weight which nothing reads can be refused. Without them, that is not checked.
  virtual std::vector<std::string> tensor_names() const { return {}; }
  // Throws unless the tensor exists with this shape.
  virtual HostTensor tensor(const std::string& tensor,
                            const std::vector<std::int64_t>& shape) const = 0;
};

// Maps a folder's model.safetensors, or the files that its model.safetensors.index.json names.
DRAFTGRAPH_API std::shared_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder);
// The same, but the weights are mapped only once they are asked for, and a folder may have none.
// That is enough for most drafters' `target`.
DRAFTGRAPH_API std::shared_ptr<Checkpoint> open_config(const std::filesystem::path& folder);

// The same settings, but it makes up any tensor that it is asked for, in bf16, at a scale that
// keeps activations near 1. For timing a model whose weights are not at hand.
DRAFTGRAPH_API std::shared_ptr<Checkpoint> with_random_weights(
    std::shared_ptr<Checkpoint> settings);

// The same model, with a JSON object merged into its config.json. A null there removes a key.
// Throws InvalidInput if either is not a JSON object, or if there is no such key to remove.
DRAFTGRAPH_API std::shared_ptr<Checkpoint> override_config(std::shared_ptr<Checkpoint> checkpoint,
                                                           const std::string& json);
// The same for its generation_config.json, or where it has none, for those settings in config.json.
DRAFTGRAPH_API std::shared_ptr<Checkpoint> override_generation_config(
    std::shared_ptr<Checkpoint> target, const std::string& json);

}  // namespace draftgraph
