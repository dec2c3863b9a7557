#pragma once

#include "model/model.hpp"
#include "ranks/turns.hpp"

namespace draftgraph::mock {

// One RankGroup::run() on the model.
class ModelTurns final : public Turns {
 public:
  ModelTurns(Model& model, int threads) : model_(model), order_(model.waiting.turns()) {
    model_.inspect("run", [&](Call&) { seats_ = order_.add_seats(threads); });
  }

  void enter(int rank) noexcept override {
    model_.inspect("run", [&](Call& call) { order_.enter(call, seats_[rank]); });
  }

  void leave(int rank) noexcept override {
    model_.inspect("run", [&](Call&) { order_.leave(seats_[rank]); });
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
  std::vector<TurnOrder::SeatRef> seats_;
};

}  // namespace draftgraph::mock
