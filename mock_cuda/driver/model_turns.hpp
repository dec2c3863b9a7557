#pragma once

#include "model/model.hpp"
#include "ranks/turns.hpp"

namespace draftgraph::mock {

// One RankGroup::run() on the model.
class ModelTurns final : public Turns {
 public:
  ModelTurns(Model& model, int threads) : model_(model), order_(model.waiting.turns()) {
    model_.inspect("run", [&](Call&) { participants_ = order_.add_participants(threads); });
  }

  void enter(int rank) noexcept override {
    model_.inspect("run", [&](Call& call) { order_.enter(call, participants_[rank]); });
  }

  void leave(int rank) noexcept override {
    model_.inspect("run", [&](Call&) { order_.leave(participants_[rank]); });
  }

  bool times_out(const std::function<bool()>& done, const std::function<std::string()>& awaited,
                 std::chrono::nanoseconds deadline) override {
    bool in_time = false;
    model_.inspect("all_gather", [&](Call& call) {
      in_time = model_.waiting.until(
          call, {[&] { return order_.is_abandoned() || done(); }, awaited, deadline});
    });
    return !in_time;
  }

 private:
  Model& model_;
  TurnOrder& order_;
  std::vector<TurnOrder::ParticipantRef> participants_;
};

}  // namespace draftgraph::mock
