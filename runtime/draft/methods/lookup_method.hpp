// Prompt lookup. Its guesses become logits, so that q and the faults come out as any method's do.
#pragma once

#include "draft/methods/draft_method.hpp"
#include "sampling/lookup.hpp"

namespace draftgraph {

class LookupMethod final : public DraftMethod {
 public:
  explicit LookupMethod(const MethodSetup& setup)
      : tokens_(setup.tables.tokens),
        vocabulary_(setup.tables.vocabulary),
        texts_(setup.loader.rank(), setup.loader.space(), setup.loader.dtype(),
               {{kernels::kTextShape}}, setup.capacity),
        workspace_(setup.loader.rank(), setup.max_rows, 1) {}

  KvCache& kv() override { return texts_; }
  const kernels::Workspace& workspace() const override { return workspace_; }

  void insert(Recorder& recorder, const InsertedRows& inserted) override {
    kernels::store_tokens(recorder, texts_.spec().layers(0), inserted.rows);
  }

  Drafted draft(Recorder& recorder, const kernels::OpenBlock& opened,
                const Chooser& chooser) override {
    const kernels::RowPlan& plan = opened.rows.plan;
    const kernels::DraftLogits logits{
        {Matrix::scratch(recorder, DType::F32, plan.count, tokens_.count), opened.sequences,
         plan.longest_run, tokens_.first, vocabulary_}};
    kernels::look_up(recorder, texts_.spec().layers(0), logits.base);
    chooser.choose_all(logits);
    return {logits};
  }

 private:
  Range tokens_;
  int vocabulary_;
  KvCache texts_;
  kernels::Workspace workspace_;
};

}  // namespace draftgraph
