#pragma once

#include <array>

#include "draftgraph/capture_context.hpp"
#include "draftgraph/testing.hpp"
#include "sampling/select.hpp"
#include "support/matrices.hpp"
#include "support/models.hpp"

namespace draftgraph::test {

// Two ranks with a real Drafter each, and a primed `select` over batch 1, 4 positions and 64 logits
// a rank. The best token alternates between their shards, so neither can find it alone.
class SelectPair : public BackendTest {
 protected:
  static constexpr int kPositions = 4;
  static constexpr int kShard = 64;
  static constexpr std::array<int, kPositions> kWinners{5, 70, 63, 127};

  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    group_ = make_group(2);
    group_->run([&](Rank& rank) { set_up(rank); });
  }

  Rank& rank(int index) const { return *group_->rank(index); }

  Step all_positions(int index) {
    return [this, index](Recorder& recorder) {
      for (int position = 0; position < kPositions; ++position) {
        kernels::select(recorder, *workspaces_[index], logits_[index], previous_[index],
                        outputs_[index], position);
      }
    };
  }

  void select_on(const std::vector<int>& ranks, int position) {
    std::vector<const kernels::Workspace*> workspaces;
    std::vector<kernels::DraftLogits> logits;
    std::vector<Matrix> previous;
    std::vector<kernels::SelectOutputs> outputs;
    for (const int index : ranks) {
      workspaces.push_back(workspaces_[index].get());
      logits.push_back(logits_[index]);
      previous.push_back(previous_[index]);
      outputs.push_back(outputs_[index]);
    }
    kernels::select(workspaces, logits, previous, outputs, position);
  }

  using Seen = std::pair<int, bool>;  // device, captured
  Seen captured_on(int index) const { return {rank(index).device(), true}; }
  Seen eager_on(int index) const { return {rank(index).device(), false}; }
  std::vector<Seen> launches() const {
    std::vector<Seen> seen;
    for (const Call& call : driver_->calls(CallKind::Launch))
      seen.emplace_back(call.device, call.captured);
    return seen;
  }

  void expect_winners(int positions) {
    for (const int index : {0, 1}) rank(index).synchronize();
    for (const int index : {0, 1}) {
      EXPECT_THAT(download_matrix(rank(index), outputs_[index].tokens.slice_columns(0, positions)),
                  testing::ElementsAreArray(kWinners.data(), positions));
      drafters_[index]->check_status();
    }
  }

  std::shared_ptr<RankGroup> group_;
  std::array<std::unique_ptr<Drafter>, 2> drafters_;
  std::array<std::unique_ptr<kernels::Workspace>, 2> workspaces_;
  std::array<kernels::DraftLogits, 2> logits_;
  std::array<Matrix, 2> previous_;
  std::array<kernels::SelectOutputs, 2> outputs_;
  const GraphKey key_{"select", {1, kPositions}};

 private:
  void set_up(Rank& rank) {
    const int index = rank.index();
    drafters_[index] =
        std::make_unique<Drafter>(group_->rank(index), *toy_drafter(), DrafterOptions{});
    workspaces_[index] = std::make_unique<kernels::Workspace>(rank, 1, 1);
    std::vector<float> values(std::size_t{kPositions} * kShard);
    for (int position = 0; position < kPositions; ++position) {
      if (kWinners[position] / kShard == index)
        values[position * kShard + kWinners[position] % kShard] = 1;
    }
    logits_[index].base = {upload_matrix(rank, DType::F32, kShard, values),
                           rank.allocate_copy(std::vector{Sequence{.slot = 0}}), kPositions,
                           index * kShard, 2 * kShard};
    previous_[index] = Matrix::allocate(rank, DType::I32, 1, 1);
    outputs_[index] = {Matrix::allocate(rank, DType::I32, 1, kPositions),
                       rank.allocate(kPositions * sizeof(kernels::Summary))};
    rank.prime(all_positions(index));
  }
};

}  // namespace draftgraph::test
