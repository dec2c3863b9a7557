#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "draftgraph/checkpoint.hpp"

namespace draftgraph {

// One tensor of a mapped file, which it keeps mapped.
struct StoredTensor {
  std::string file;
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::shared_ptr<const std::byte> data;
  std::int64_t bytes = 0;

  static StoredTensor of(const HostTensor& tensor, const std::vector<std::int64_t>& shape);
  // Throws unless it has the expected shape, and one of our types.
  HostTensor expect(const std::string& name, const std::vector<std::int64_t>& expected) const;
};

// Whether a tensor is no weight, but follows from the config. Older files store such ones too.
bool is_derived(const std::string& tensor);

// Maps a safetensors file, and checks that the tensors in its header cover exactly the rest of it.
std::map<std::string, StoredTensor> map_safetensors(const std::filesystem::path& path);

void write_safetensors(const std::filesystem::path& path,
                       const std::map<std::string, StoredTensor>& tensors,
                       const std::map<std::string, std::string>& metadata);

// Of the files that open_checkpoint() would map.
std::map<std::string, StoredTensor> list_tensors(const std::filesystem::path& folder);

}  // namespace draftgraph
