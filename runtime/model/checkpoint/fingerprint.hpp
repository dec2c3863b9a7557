// Ranks that load different models of one shape would exchange sound-looking sums, and give wrong
// tokens with no error. So they compare what they read.
#pragma once

#include <map>

#include "draftgraph/checkpoint.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

// One rank's view of a checkpoint while it loads, which hashes each tensor that is asked for.
class FingerprintedCheckpoint final : public Checkpoint {
 public:
  // Collective. Throws on all ranks unless their configs are the same. `role` is for errors.
  FingerprintedCheckpoint(Rank& rank, const Checkpoint& model, std::string role);

  // What to load from. That is the model itself where there is nothing to compare.
  const Checkpoint& source() const noexcept { return compares_ ? *this : model_; }
  // Collective. Throws on all ranks, naming a tensor, unless they have read the same values.
  void compare_weights() const;

  std::string name() const override { return model_.name(); }
  std::optional<std::string> read_text(const std::string& file) const override {
    return model_.read_text(file);
  }
  bool has_tensor(const std::string& tensor) const override { return model_.has_tensor(tensor); }
  std::vector<std::string> tensor_names() const override { return model_.tensor_names(); }
  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override;

 private:
  void compare_file(const std::string& file) const;
  [[noreturn]] void refuse(const std::string& what, int first, int second) const;

  Rank& rank_;
  const Checkpoint& model_;
  std::string role_;
  bool compares_;
  mutable std::map<std::string, std::size_t> hashes_;
};

}  // namespace draftgraph
