// Turns a drafter's checkpoint into one with factored matrices.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "draftgraph/low_rank.hpp"
#include "model/checkpoint/safetensors.hpp"
#include "model/layers/linear.hpp"

namespace draftgraph {

struct CompressionPlan {
  Compressor method = Compressor::ActivationSvd;
  int rank = 0;  // 0: an eighth of the hidden size
  double max_error = 0;
  int shortlist = 0;                   // 0: the usual one
  std::set<std::string> parts;         // "lm_head", "attention_out", "mlp_in" and "mlp_out"
  std::string config_override = "{}";  // which the saved config.json keeps
};

inline int usual_shortlist(int tokens) { return std::clamp(tokens / 8, 1, 1024); }

struct FactoredMatrix {
  std::string key;
  int rows = 0;
  int columns = 0;
  int rank = 0;  // zero if it stays dense
  double error = 0;
};

// Stands in for the drafter's checkpoint, on one rank. Whatever loads it hands over the matrices as
// it holds them, and whatever then drafts with it adds to their inputs' covariances.
class Compression final : public Checkpoint, public LinearWatcher {
 public:
  Compression(std::shared_ptr<Rank> rank, const std::filesystem::path& folder,
              CompressionPlan plan);

  std::string name() const override { return source_->name(); }
  std::optional<std::string> read_text(const std::string& file) const override {
    return source_->read_text(file);
  }
  bool has_tensor(const std::string& tensor) const override { return source_->has_tensor(tensor); }
  std::vector<std::string> tensor_names() const override { return source_->tensor_names(); }
  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    return source_->tensor(tensor, shape);
  }
  Matrix watch(const LoadedMatrix& matrix) const override;

  // Of the matrices that the plan names, in the order of loading.
  std::vector<std::string> keys() const;
  FactoredMatrix factor(const std::string& key);
  int shortlist() const noexcept { return shortlist_; }
  // Writes config.json and model.safetensors.
  void save(const std::filesystem::path& folder) const;

 private:
  struct Watched : LoadedMatrix {
    Matrix covariance;
  };

  // Its last row stands in for any further ones.
  StoredTensor download(const Matrix& matrix, int rows) const;

  std::shared_ptr<Rank> rank_;
  std::shared_ptr<Checkpoint> source_;
  CompressionPlan plan_;
  mutable std::vector<Watched> watched_;
  std::map<std::string, StoredTensor> tensors_;  // to be saved
  std::map<std::string, int> ranks_;
  int shortlist_ = 0;
  DType stored_type_ = DType::F32;  // of its largest tensor, and so of the factors
};

}  // namespace draftgraph
