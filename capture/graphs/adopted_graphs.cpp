#include "graphs/adopted_graphs.hpp"

#include <algorithm>
#include <list>
#include <mutex>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/rank.hpp"
#include "graphs/thread_state.hpp"
#include "process_wide.hpp"

namespace draftgraph {

struct AdoptedGraph {
  const Rank* rank = nullptr;  // null once it has gone
  std::weak_ptr<void> token;
  GraphContents contents;
  std::vector<std::function<void()>> releases;
};

struct AdoptedGraphs {
  std::mutex mutex;
  std::list<AdoptedGraph> held;
};

// Never destroyed: a caller's graph may outlive every object of ours.
DRAFTGRAPH_PROCESS_WIDE AdoptedGraphs& adopted_graphs() {
  static auto& instance = *new AdoptedGraphs;
  return instance;
}

namespace {

void release(const Rank& rank, bool rank_is_going) noexcept {
  std::list<AdoptedGraph> finished;  // outlives the lock, since a free can wait
  {
    auto& [mutex, held] = adopted_graphs();
    const std::scoped_lock lock(mutex);
    for (auto next = held.begin(); next != held.end();) {
      const auto one = next++;
      if (one->rank != &rank && one->rank != nullptr) continue;
      if (rank_is_going) one->rank = nullptr;
      if (one->token.expired()) finished.splice(finished.end(), held, one);
    }
  }
  for (AdoptedGraph& one : finished) {
    for (auto& action : one.releases) release_outside_capture(*rank.driver(), std::move(action));
  }
}

}  // namespace

void hold_for_adopted_graph(const Rank& rank, const std::weak_ptr<void>& token,
                            GraphContents contents, std::vector<std::function<void()>> releases) {
  const std::scoped_lock lock(adopted_graphs().mutex);
  adopted_graphs().held.push_back({&rank, token, std::move(contents), std::move(releases)});
}

bool is_in_adopted_graph(const Rank& rank, const Buffer& buffer) {
  const auto overlaps = [&](const Buffer& used) {
    return used.data() < buffer.data() + buffer.size() && buffer.data() < used.data() + used.size();
  };
  const std::scoped_lock lock(adopted_graphs().mutex);
  return std::ranges::any_of(adopted_graphs().held, [&](const AdoptedGraph& one) {
    return one.rank == &rank && !one.token.expired() &&
           std::ranges::any_of(one.contents.buffers, overlaps);
  });
}

void release_adopted_graphs(const Rank& rank) noexcept { release(rank, false); }

void forget_adopter(const Rank& rank) noexcept { release(rank, true); }

}  // namespace draftgraph
