// DSpark (arXiv 2607.05147): one pass over an anchor and masks gives logits for a whole block, and
// a low-rank Markov head then conditions each position on the token chosen before it.
#pragma once

#include "draft/draft_method.hpp"
#include "ops/draft_outputs.hpp"

namespace draftgraph {

inline constexpr const char* kDSparkArchitecture = "Qwen3DSparkModel";

struct DSparkConfig {
  DrafterSpec spec;
  DecoderConfig decoder;
  int mask_token = 0;
  int markov_rank = 0;
  bool has_confidence = false;
  bool confidence_reads_markov = false;
};

DSparkConfig read_dspark_config(const Checkpoint& checkpoint);

class DSpark final : public DraftMethod {
 public:
  DSpark(const WeightLoader& loader, const DSparkConfig& config, const DrafterOptions& options,
         const LentVocabulary& lent = {});

  const DraftOutputs& outputs() const override { return outputs_; }
  KvCache& kv() override { return decoder_.kv(); }
  const SwapSpace& space() const override { return decoder_.space(); }
  const kernels::Workspace& workspace() const override { return decoder_.workspace(); }
  std::vector<int> insert_sizes() const override;
  void insert(Recorder& recorder, const Matrix& taps, const TapRows& rows) override;
  void draft(Recorder& recorder, const Batch& batch) override;

  // draft(), but conditioned on `chain`, [batch, drafts], whatever it picks, unless that is empty.
  void draft_along(Recorder& recorder, const Batch& batch, const Matrix& chain);

 private:
  void load_heads(const WeightLoader& loader);
  void allocate_outputs(Rank& rank, const DrafterOptions& options);
  // How many of an insert's remaining rows go in its next pass.
  int next_pass(int rows) const;
  // The caller's pages outlive a request, and may be lost on one rank alone. The drafter's own
  // cannot, and so are spared the launches that guard against that.
  bool has_pages_on_peers();

  DSparkConfig config_;
  int max_insert_rows_;
  Decoder decoder_;
  Range tap_columns_;
  Matrix fc_;
  kernels::NormWeights hidden_norm_;
  Decoder::StackedKv context_kv_;
  Matrix markov_w1_;
  Matrix markov_w2_;
  kernels::ConfidenceHead confidence_;
  DraftOutputs outputs_;
};

}  // namespace draftgraph
