// Accounts for a checkpoint's tensors: each is used, known to be inert, or refused by name.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "draftgraph/checkpoint.hpp"

namespace draftgraph {

class TensorAudit {
 public:
  // Without `reads_values` nothing is said of zeros. A plan's files may be headers alone.
  TensorAudit(const Checkpoint& checkpoint, bool reads_values)
      : checkpoint_(checkpoint), reads_values_(reads_values) {}

  // float_tensor(), of its own checkpoint or of one that lends it a tensor.
  HostTensor read(const Checkpoint& owner, const std::string& name,
                  const std::vector<std::int64_t>& shape);
  // For a tensor that cannot change the results, or is read in another way. It need not be stored.
  void excuse(const std::string& name) { accounted_.insert(name); }
  // After the whole load. Throws for a tensor that is not accounted for, and returns warnings.
  std::vector<std::string> finish() const;

 private:
  const Checkpoint& checkpoint_;
  bool reads_values_;
  std::set<std::string> accounted_;
  std::set<std::pair<std::string, std::string>> zeros_;  // each one's checkpoint and name
};

// Checkpoint::tensor(), which must hold floats.
HostTensor float_tensor(const Checkpoint& checkpoint, const std::string& name,
                        const std::vector<std::int64_t>& shape);

}  // namespace draftgraph
