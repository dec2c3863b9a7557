#pragma once

#include "draft/config/drafter_config.hpp"
#include "draft/methods/chooser.hpp"
#include "model/decoder.hpp"
#include "rows/block_opening.hpp"
#include "sampling/draft_outputs.hpp"

namespace draftgraph {

// What a method is made from.
struct MethodSetup {
  const WeightLoader& loader;
  const DrafterConfig& config;
  TableSources tables;
  KvCapacity capacity;
  int max_rows = 0;  // of one pass
  bool embeds_from_host = false;
};

// One pass of an insert.
struct InsertedRows {
  Matrix taps;  // this, or the rows' tokens, is empty if the method does not read it
  kernels::TokenRows rows;
  bool runs_share_pages = false;  // as in DecoderPass
};

// What the drafts were drawn from. Only a confidence head needs more than the base logits.
struct Drafted {
  kernels::DraftLogits logits;
  kernels::Activations hidden;
  kernels::ConfidenceHead confidence;
};

// One drafting algorithm on one rank. A DraftRunner does what all have in common.
class DraftMethod {
 public:
  virtual ~DraftMethod() = default;

  virtual KvCache& kv() = 0;
  virtual const kernels::Workspace& workspace() const = 0;
  virtual void insert(Recorder& recorder, const InsertedRows& inserted) = 0;
  // Its own K and V land past the context, where the next insert overwrites them.
  virtual Drafted draft(Recorder& recorder, const kernels::OpenBlock& opened,
                        const Chooser& chooser) = 0;
};

class DecoderMethod : public DraftMethod {
 public:
  explicit DecoderMethod(const MethodSetup& setup)
      : decoder_(setup.loader, setup.config.decoder, setup.capacity, setup.max_rows, setup.tables,
                 {.embeds_from_host = setup.embeds_from_host}),
        drafts_(setup.config.spec.drafts) {}

  KvCache& kv() final { return decoder_.kv(); }
  const kernels::Workspace& workspace() const final { return decoder_.workspace(); }

 protected:
  Decoder decoder_;
  int drafts_;
};

}  // namespace draftgraph
