// A rank, and its drafter or verifier, as a handle in another language holds them.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "draftgraph/rank_group.hpp"

namespace draftgraph {

class Member {
 public:
  Member(std::shared_ptr<RankGroup> group, int index)
      : group_(std::move(group)), rank_(group_->rank(index)) {}

  const std::shared_ptr<RankGroup>& group() const noexcept { return group_; }
  const std::shared_ptr<Rank>& rank() const noexcept { return rank_; }

  // Makes a collective call. Peers in other processes hear of its failure at once, and not only at
  // their deadline. Between threads, the caller's RankGroup::run() does that.
  void collectively(const std::function<void()>& call) {
    if (is_in_run_ || std::ssize(group_->local_ranks()) == group_->world_size()) return call();
    group_->run([&](Rank&) { within_run(call); });
  }

  // For a task of RankGroup::run(), which cannot be nested.
  void within_run(const std::function<void()>& task) {
    is_in_run_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> ends(&is_in_run_, [](bool* is) { *is = false; });
    task();
  }

 private:
  std::shared_ptr<RankGroup> group_;
  std::shared_ptr<Rank> rank_;
  bool is_in_run_ = false;
};

// Making one primes it, so that its memory is known straight away.
template <typename RankHandle, typename Part>
struct PrimedPart {
  template <typename... Arguments>
  explicit PrimedPart(std::shared_ptr<RankHandle> its_rank, const Arguments&... arguments)
      : rank(std::move(its_rank)), part(rank->rank(), arguments...) {
    part.prime(part.rank().stream());
  }

  void prime(StreamView stream) {
    rank->collectively([&] { part.prime(stream); });
  }

  std::shared_ptr<RankHandle> rank;
  Part part;
};

}  // namespace draftgraph
