#include "draftgraph/checkpoint.hpp"

#include <fstream>
#include <iterator>
#include <map>
#include <set>

#include "draftgraph/error.hpp"
#include "model/json_file.hpp"
#include "model/safetensors.hpp"

namespace draftgraph {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr std::uintmax_t kMaxTextBytes = std::uintmax_t{64} << 20;

class FolderCheckpoint final : public Checkpoint {
 public:
  explicit FolderCheckpoint(std::filesystem::path folder) : folder_(std::move(folder)) {
    if (!folder_.has_filename()) folder_ = folder_.parent_path();
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder_, ignored)) {
      fail(ErrorCode::InvalidInput, folder_.string(), " is not a folder");
    }
    // As in transformers, a single file wins over an index.
    if (std::filesystem::exists(folder_ / kSingleFile, ignored) ||
        !std::filesystem::exists(folder_ / kIndexFile, ignored)) {
      tensors_ = map_safetensors(folder_ / kSingleFile);
    } else {
      map_shards(JsonFile::read(*this, kIndexFile).object("weight_map"));
    }
  }

  std::string name() const override { return folder_.string(); }

  std::optional<std::string> read_text(const std::string& file) const override {
    const std::filesystem::path path = folder_ / file;
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(path, error);
    if (error == std::errc::no_such_file_or_directory) return {};
    std::ifstream stream(path, std::ios::binary);
    if (error || !stream) fail(ErrorCode::InvalidInput, "cannot read ", path.string());
    if (bytes > kMaxTextBytes) {
      fail(ErrorCode::InvalidInput, path.string(), " is over the limit of ", kMaxTextBytes >> 20,
           " MiB");
    }
    return std::string(std::istreambuf_iterator<char>(stream), {});
  }

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  bool has_tensor(const std::string& tensor) const override { return tensors_.contains(tensor); }

  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    if (!has_tensor(tensor))
      fail(ErrorCode::InvalidInput, name(), ": tensor '", tensor, "' is missing");
    return tensors_.at(tensor).expect(tensor, shape);
  }

 private:
  // A shard may hold a stale copy of a tensor, so the index decides between copies.
  void map_shards(const JsonFile& index) {
    std::set<std::string> files;
    for (const std::string& tensor : index.keys()) {
      const std::filesystem::path file = index.text(tensor);
      if (file != file.filename()) index.refuse(tensor, "must name a file in the same folder");
      files.insert(file.string());
    }
    std::multimap<std::string, StoredTensor> strays;
    for (const std::string& file : files) {
      for (const auto& entry : map_safetensors(folder_ / file)) {
        if (index.text(entry.first, "") == file) {
          tensors_.insert(entry);
        } else {
          strays.insert(entry);
        }
      }
    }
    for (const auto& entry : strays) {
      if (tensors_.insert(entry).second && strays.count(entry.first) > 1) {
        index.refuse(entry.first, "must name one of the several shards that hold that tensor");
      }
    }
  }

  std::filesystem::path folder_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace

std::shared_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder) {
  return std::make_shared<FolderCheckpoint>(folder);
}

std::map<std::string, StoredTensor> list_tensors(const std::filesystem::path& folder) {
  return FolderCheckpoint(folder).tensors();
}

}  // namespace draftgraph
