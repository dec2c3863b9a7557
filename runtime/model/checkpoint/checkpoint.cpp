#include "draftgraph/checkpoint.hpp"

#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <set>

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/json_file.hpp"
#include "model/checkpoint/safetensors.hpp"

namespace draftgraph {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr std::uintmax_t kMaxTextBytes = std::uintmax_t{64} << 20;

// For a shell.
std::string quote(const std::filesystem::path& path) {
  std::string quoted = "'";
  for (const char letter : path.string())
    quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

// A link whose file is gone must not pass for an optional file that was left out.
void refuse_broken_link(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_symlink(path, ignored) || std::filesystem::exists(path, ignored)) return;
  fail(ErrorCode::InvalidInput, path.string(), " is missing: it links to ",
       std::filesystem::read_symlink(path, ignored).string(),
       ", which is not there. Copy a hub cache's folder with cp -rL");
}

[[noreturn]] void explain_missing_weights(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  const std::string missing = (folder / kSingleFile).string() + " is missing";
  for (const char* file : {kSingleFile, kIndexFile}) refuse_broken_link(folder / file);
  std::error_code ignored;
  std::set<fs::path> files(fs::directory_iterator(folder, ignored), {});
  for (const fs::path& file : files) {
    const std::string name = file.filename().string();
    if (name.starts_with("pytorch_model") && file.extension() == ".bin") {
      fail(ErrorCode::InvalidInput, missing, ", and ", name,
           " is pickled, so loading it could run code. Convert it with: draftgraph convert ",
           quote(folder), " NEW_FOLDER");
    }
    if (file.extension() == ".gguf")
      fail(ErrorCode::InvalidInput, missing, ", and GGUF (", name, ") ", kUnsupported);
    if (file.extension() == ".safetensors") {
      fail(ErrorCode::InvalidInput, missing, ", and so is ", kIndexFile,
           ", which would say whether ", name, " is part of the model");
    }
    if (name == "snapshots") {
      fail(ErrorCode::InvalidInput, missing,
           "; for a hub cache, give the model's id, or a folder in ", file.string());
    }
  }
  // Last, since a trainer saves its own state under such names too.
  const std::set<fs::path> pickles{".bin", ".ckpt", ".pt", ".pth"};
  for (const fs::path& file : files) {
    if (!pickles.contains(file.extension())) continue;
    fail(ErrorCode::InvalidInput, missing, ", and ", file.filename().string(),
         " looks pickled, so loading it could run code. If it holds the weights, rename it to "
         "pytorch_model.bin and convert it with: draftgraph convert ",
         quote(folder), " NEW_FOLDER");
  }
  if (!files.contains(folder / "config.json"))
    fail(ErrorCode::InvalidInput, missing, ", and so is config.json; give one model's own folder");
  fail(ErrorCode::InvalidInput, missing);
}

class FolderCheckpoint final : public Checkpoint {
 public:
  using Tensors = std::map<std::string, StoredTensor>;

  explicit FolderCheckpoint(std::filesystem::path folder, bool needs_weights = true)
      : folder_(std::move(folder)) {
    if (!folder_.has_filename()) folder_ = folder_.parent_path();
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder_, ignored)) {
      fail(ErrorCode::InvalidInput, folder_.string(), " is not a folder");
    }
    if (!needs_weights) return;
    if (!has_file(kSingleFile) && !has_file(kIndexFile)) explain_missing_weights(folder_);
    tensors();
  }

  std::string name() const override { return folder_.string(); }

  std::optional<std::string> read_text(const std::string& file) const override {
    const std::filesystem::path path = folder_ / file;
    refuse_broken_link(path);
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

  const Tensors& tensors() const {
    const std::scoped_lock lock(mutex_);
    if (!tensors_) tensors_ = map_weights();
    return *tensors_;
  }
  bool has_tensor(const std::string& tensor) const override { return tensors().contains(tensor); }

  std::vector<std::string> tensor_names() const override {
    std::vector<std::string> names;
    names.reserve(tensors().size());
    for (const auto& [name, tensor] : tensors()) names.push_back(name);
    return names;
  }

  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    if (!has_tensor(tensor))
      fail(ErrorCode::InvalidInput, name(), ": tensor '", tensor, "' is missing");
    return tensors().at(tensor).expect(tensor, shape);
  }

 private:
  bool has_file(const char* file) const {
    std::error_code ignored;
    return std::filesystem::exists(folder_ / file, ignored);
  }

  // As in transformers, a single file wins over an index.
  Tensors map_weights() const {
    if (has_file(kSingleFile)) return map_safetensors(folder_ / kSingleFile);
    if (!has_file(kIndexFile)) return {};
    return map_shards(JsonFile::read(*this, kIndexFile).object("weight_map"));
  }

  static std::string shard_of(const JsonFile& index, const std::string& tensor) {
    const std::string written = index.text(tensor);
    const std::filesystem::path file = std::filesystem::path(written).lexically_normal();
    if (file.empty() || file != file.filename() || file == "." || file == ".." ||
        written.find('\0') != std::string::npos) {
      index.refuse(tensor, concat("must name a file in the same folder, and not '", written, "'"));
    }
    return file.string();
  }

  // A shard may hold a stale copy of a tensor, so the index decides between copies.
  Tensors map_shards(const JsonFile& index) const {
    Tensors tensors;
    std::set<std::string> files;
    for (const std::string& tensor : index.keys()) files.insert(shard_of(index, tensor));
    if (files.empty()) fail(ErrorCode::InvalidInput, index.name(), " lists no tensors");
    std::multimap<std::string, StoredTensor> strays;
    for (const std::string& file : files) {
      refuse_broken_link(folder_ / file);
      for (const auto& entry : map_safetensors(folder_ / file)) {
        if (index.has(entry.first) && shard_of(index, entry.first) == file) {
          tensors.insert(entry);
        } else {
          strays.insert(entry);
        }
      }
    }
    for (const auto& entry : strays) {
      if (tensors.insert(entry).second && strays.count(entry.first) > 1) {
        index.refuse(entry.first, "must name one of the several shards that hold that tensor");
      }
    }
    return tensors;
  }

  std::filesystem::path folder_;
  mutable std::mutex mutex_;
  mutable std::optional<Tensors> tensors_;
};

}  // namespace

std::shared_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder) {
  return std::make_shared<FolderCheckpoint>(folder);
}

std::shared_ptr<Checkpoint> open_config(const std::filesystem::path& folder) {
  return std::make_shared<FolderCheckpoint>(folder, false);
}

std::map<std::string, StoredTensor> list_tensors(const std::filesystem::path& folder) {
  return FolderCheckpoint(folder).tensors();
}

}  // namespace draftgraph
