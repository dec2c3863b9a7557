#include "draftgraph/checkpoint.hpp"

#include <fstream>
#include <iterator>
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
    for (const std::string& file : weight_files()) tensors_.merge(map_safetensors(folder_ / file));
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

  bool has_tensor(const std::string& tensor) const override { return tensors_.contains(tensor); }

  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    if (!has_tensor(tensor))
      fail(ErrorCode::InvalidInput, name(), ": tensor '", tensor, "' is missing");
    return tensors_.at(tensor).expect(tensor, shape);
  }

 private:
  // As in transformers, a single file wins over an index.
  std::set<std::string> weight_files() const {
    std::error_code ignored;
    if (std::filesystem::exists(folder_ / kSingleFile, ignored) ||
        !std::filesystem::exists(folder_ / kIndexFile, ignored)) {
      return {kSingleFile};
    }
    const JsonFile index = JsonFile::read(*this, kIndexFile).object("weight_map");
    std::set<std::string> files;
    for (const std::string& tensor : index.keys()) {
      const std::filesystem::path file = index.text(tensor);
      if (file != file.filename()) index.refuse(tensor, "must name a file in the same folder");
      files.insert(file.string());
    }
    return files;
  }

  std::filesystem::path folder_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace

std::shared_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder) {
  return std::make_shared<FolderCheckpoint>(folder);
}

}  // namespace draftgraph
