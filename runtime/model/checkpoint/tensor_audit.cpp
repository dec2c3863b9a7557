#include "model/checkpoint/tensor_audit.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/factoring.hpp"
#include "model/checkpoint/safetensors.hpp"

namespace draftgraph {
namespace {

// It stops at the first other value, so a sound tensor costs next to nothing.
bool is_all_zeros(const HostTensor& tensor, const std::vector<std::int64_t>& shape) {
  const std::int64_t count =
      std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  std::array<float, 1024> buffer{};
  for (std::int64_t first = 0; first < count; first += std::ssize(buffer)) {
    const auto values = std::span(buffer).first(std::min(std::ssize(buffer), count - first));
    kernels::load_floats(tensor.dtype, tensor.data.get(), first, values);
    if (std::ranges::any_of(values, [](float value) { return value != 0; })) return false;
  }
  return true;
}

}  // namespace

HostTensor float_tensor(const Checkpoint& checkpoint, const std::string& name,
                        const std::vector<std::int64_t>& shape) {
  HostTensor tensor = checkpoint.tensor(name, shape);
  if (is_float(tensor.dtype)) return tensor;
  fail(ErrorCode::InvalidInput, checkpoint.name(), ": tensor '", name, "' is ",
       name_of(tensor.dtype), "; only BF16, F16 and F32 are supported");
}

HostTensor TensorAudit::read(const Checkpoint& owner, const std::string& name,
                             const std::vector<std::int64_t>& shape) {
  HostTensor tensor = float_tensor(owner, name, shape);
  if (&owner == &checkpoint_) accounted_.insert(name);
  if (reads_values_ && !name.ends_with(".bias") && is_all_zeros(tensor, shape))
    zeros_.emplace(owner.name(), name);
  return tensor;
}

std::vector<std::string> TensorAudit::finish() const {
  std::vector<std::string> warnings;
  for (const std::string& name : checkpoint_.tensor_names()) {
    if (accounted_.contains(name) || is_derived(name)) continue;
    const std::string problem =
        concat(checkpoint_.name(), " has a tensor ", quote_text(name),
               ", which the architecture in its config.json does not",
               name.find("markov_head.") != std::string::npos
                   ? "; markov_rank and markov_head_type say which Markov head a DSpark has"
                   : "");
    // As in read_config(), what `compress` has stored must always open.
    if (!JsonFile::read(checkpoint_, "config.json").has(kFactoringKey))
      fail(ErrorCode::InvalidInput, problem);
    warnings.push_back(problem);
  }
  for (const auto& [owner, name] : zeros_) {
    warnings.push_back(concat(owner, ": tensor '", name,
                              "' is all zeros, as after an unfinished download or export"));
  }
  return warnings;
}

}  // namespace draftgraph
