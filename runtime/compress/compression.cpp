#include "compress/compression.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/limits.hpp"
#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

Compression::Compression(std::shared_ptr<Rank> rank, const std::filesystem::path& folder,
                         CompressionPlan plan)
    : rank_(std::move(rank)),
      source_(override_config(open_checkpoint(folder), plan.config_override)),
      plan_(std::move(plan)),
      tensors_(list_tensors(folder)) {
  expect_within("the rank count", rank_->world_size(), 1, 1);
  expect_within("shortlist", plan_.shortlist, 0, kMaxVocabulary);
  if (!Factoring::read(JsonFile::read(*source_, "config.json"), kMaxLayers).ranks.empty()) {
    fail(ErrorCode::InvalidInput, source_->name(),
         " is compressed already; start from the original");
  }
  const auto largest =
      std::ranges::max_element(tensors_, {}, [](const auto& entry) { return entry.second.bytes; });
  if (largest != tensors_.end())
    stored_type_ = float_tensor(*source_, largest->first, largest->second.shape).dtype;
}

Matrix Compression::watch(const LoadedMatrix& matrix) const {
  if (!plan_.parts.contains(matrix.key.substr(matrix.key.rfind('.') + 1))) return {};
  Matrix covariance;
  if (plan_.method == Compressor::ActivationSvd) {
    covariance = Matrix::allocate(*rank_, DType::F32, matrix.weight.columns, matrix.weight.columns);
  }
  watched_.push_back({matrix, covariance});
  return covariance;
}

std::vector<std::string> Compression::keys() const {
  std::vector<std::string> keys(watched_.size());
  std::ranges::transform(watched_, keys.begin(), &Watched::key);
  return keys;
}

FactoredMatrix Compression::factor(const std::string& key) {
  const auto found = std::ranges::find(watched_, key, &Watched::key);
  if (found == watched_.end()) fail(ErrorCode::Misuse, "no matrix '", key, "' has been loaded");
  const Matrix& weight = found->weight;
  const int hidden = key.ends_with("_out") ? weight.rows : weight.columns;
  const Factors factors = factorise(*rank_, weight,
                                    {plan_.method,
                                     plan_.rank > 0 ? plan_.rank : std::max(1, hidden / 8),
                                     plan_.max_error,
                                     {},
                                     found->covariance});
  if (!factors.left.empty()) {
    for (const std::string& tensor : found->tensors) tensors_.erase(tensor);
    tensors_[key + ".left"] = download(factors.left, found->stored_rows);
    tensors_[key + ".right"] = download(factors.right, factors.right.rows);
    ranks_[key] = factors.right.rows;
    if (key == kHeadKey) {
      shortlist_ = plan_.shortlist > 0 ? std::min(plan_.shortlist, weight.rows)
                                       : usual_shortlist(weight.rows);
    }
  }
  return {key, weight.rows, weight.columns, factors.right.rows, factors.error};
}

StoredTensor Compression::download(const Matrix& matrix, int rows) const {
  std::vector<std::byte> padded(matrix.buffer.size());
  rank_->download(padded, matrix.buffer);
  const auto values =
      std::make_shared<std::vector<std::byte>>(size_of(stored_type_) * rows * matrix.columns);
  for (std::ptrdiff_t row = 0; row < rows; ++row) {
    const std::ptrdiff_t from = std::min<std::ptrdiff_t>(row, matrix.rows - 1) * matrix.stride;
    kernels::store_floats(stored_type_, values->data(), row * matrix.columns,
                          kernels::load_floats(matrix.dtype, padded.data(), from, matrix.columns));
  }
  return StoredTensor::of({stored_type_, {values, values->data()}}, {rows, matrix.columns});
}

void Compression::save(const std::filesystem::path& folder) const {
  write_safetensors(
      folder / "model.safetensors", tensors_,
      {{"format", "pt"}, {concat(kFactoringKey, "_format_version"), concat(kFactoringVersion)}});
  auto config = nlohmann::ordered_json::parse(read_text("config.json").value_or(""));
  config[kFactoringKey] = {{"format_version", kFactoringVersion}, {"ranks", ranks_}};
  if (shortlist_ > 0) config[kFactoringKey]["shortlist"] = shortlist_;
  std::ofstream file(folder / "config.json");
  if (!(file << config.dump(2) << '\n').flush()) {
    fail(ErrorCode::InvalidInput, "cannot write ", (folder / "config.json").string());
  }
}

}  // namespace draftgraph
