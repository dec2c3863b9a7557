#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/slices.hpp"
#include "draft/methods/draft_method.hpp"

namespace draftgraph {

// `max_batch`, or what its 0 stands for.
int max_batch_of(const DrafterOptions& options);
inline bool is_dense(DraftDistribution distribution) {
  return distribution == DraftDistribution::Dense || distribution == DraftDistribution::Logits;
}
// For messages, in Python's style.
const char* name_of(DraftDistribution distribution);

// A DraftMethod with its outputs. It admits rows and requests, and reports their faults. Drafter
// checks arguments before it passes a call on.
class DraftRunner {
 public:
  // Collective. With no tokens, `tables` stands for the loader's equal share.
  DraftRunner(const WeightLoader& loader, const DrafterConfig& config,
              const DrafterOptions& options, TableSources tables = {});

  const DrafterSpec& spec() const noexcept { return config_.spec; }
  const DraftOutputs& outputs() const noexcept { return outputs_; }
  const std::vector<std::string>& warnings() const noexcept { return config_.decoder.warnings; }
  KvCache& kv() const { return method_->kv(); }
  // Of its weights and its own K and V.
  const SwapSpace& space() const noexcept { return space_; }
  const kernels::Workspace& workspace() const { return method_->workspace(); }
  int max_batch() const noexcept { return outputs_.tokens.rows; }
  // Any batch is drafted in slices of up to this many requests.
  int largest_slice() const noexcept { return largest_slice_; }
  // The row counts of the passes that make up any insert, largest first.
  std::vector<int> insert_sizes() const;

  int tap_width() const noexcept {
    return static_cast<int>(spec().taps.size()) * spec().hidden_size;
  }

  // `taps` is one matrix with all side by side, or one for each.
  void insert(Recorder& recorder, std::span<const Matrix> taps, TapRows rows) const;
  // Given `chain`, [batch, drafts], each draft follows those tokens, whatever it picked itself.
  // `owners` has the slots of requests that are padding in `batch`, but still need a q.
  void draft(Recorder& recorder, const Batch& batch, const Matrix& chain = {},
             const Matrix& owners = {}) const;

 private:
  void draft_slice(Recorder& recorder, const Batch& batch, Slice slice, const Matrix& chain,
                   const Matrix& owners) const;
  void allocate_outputs(Rank& rank, const DrafterOptions& options, Range tokens);
  // How many of an insert's remaining rows go in its next pass.
  int next_pass(int rows) const;
  // One pass's rows as the projection takes them, in scratch if they are not so already.
  Matrix joined(Recorder& recorder, std::span<const Matrix> taps, Slice rows) const;
  // The caller's pages outlive a request, and may be lost on one rank alone. The drafter's own
  // cannot, and so are spared the launches that guard against that.
  bool has_pages_on_peers() const;

  DrafterConfig config_;
  int max_insert_rows_;
  int largest_slice_;
  SwapSpace space_;
  std::unique_ptr<DraftMethod> method_;
  DraftOutputs outputs_;
  Matrix logits_by_slot_;
  int filler_token_;
};

}  // namespace draftgraph
