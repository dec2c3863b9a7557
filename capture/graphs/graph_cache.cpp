#include "draftgraph/graph_cache.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "collectives/collectives.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {
namespace {

// Keeps the graph until the stream is idle. Freeing our own memory waits anyway, but a borrowed
// buffer's owner, such as a caching allocator, does not.
std::shared_ptr<void> until_idle(Rank& rank, const Graph& graph) {
  const auto wait = [driver = rank.driver(), stream = state_of(rank).stream, graph] {
    try {
      driver->synchronize(stream.view());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing more
    }
  };
  return {rank.driver().get(),
          [wait](const Driver* driver) { release_outside_capture(*driver, wait); }};
}

}  // namespace

std::string to_string(const GraphKey& key) {
  std::string text = concat("'", key.step, "'");
  for (std::size_t i = 0; i < key.shape.size(); ++i) {
    text += concat(i == 0 ? " at " : " x ", key.shape[i]);
  }
  return text;
}

std::size_t GraphCache::cost(const Step& step) const {
  refuse_during_capture("costing a step");
  return summarise(rank_, step).graph_bytes();
}

void GraphCache::set_budget(std::size_t bytes) {
  budget_ = bytes;
  eager_.clear();  // they may fit now
}

std::optional<std::string> GraphCache::over_budget(const GraphKey& key, const Step& step) const {
  if (!budget_) return {};
  const auto replaced = graphs_.find(key);
  const std::size_t held =
      stats_.bytes -
      (replaced == graphs_.end() ? 0 : replaced->second.graph.contents_->summary.graph_bytes());
  const std::size_t needed = cost(step);
  if (held + needed <= *budget_) return {};
  return concat("rank ", rank_.index(), ": a graph of ", to_string(key), " needs ", needed,
                " bytes on device ", rank_.device(), ", but others hold ", held, " of a budget of ",
                *budget_, "; capture fewer shapes, or raise the budget");
}

GraphCache::Entry GraphCache::record(const GraphKey& key, StreamView stream, const Step& step) {
  if (const std::optional<std::string> excess = over_budget(key, step)) {
    enforce(rules::Finding{"graph-budget", *excess});
  }
  const auto began = std::chrono::steady_clock::now();
  Graph graph = CaptureContext(rank_).capture(stream, [&] {
    Recorder recorder(rank_, stream);
    step(recorder);
  });
  stats_.capture_ms +=
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count();
  std::string choice =
      concat("to replay ", to_string(key), " ", graph.contents_->summary.describe());
  return {std::move(graph), std::move(choice)};
}

void GraphCache::keep(const GraphKey& key, Entry entry) {
  erase(key);
  ++stats_.captures;
  stats_.bytes += entry.graph.contents_->summary.graph_bytes();
  graphs_.emplace(key, std::move(entry));
}

void GraphCache::erase(const GraphKey& key) {
  eager_.erase(key);
  const auto old = graphs_.extract(key);
  if (old) stats_.bytes -= old.mapped().graph.contents_->summary.graph_bytes();
}

void GraphCache::clear() noexcept {
  graphs_.clear();
  eager_.clear();
  stats_.bytes = 0;
}

void GraphCache::capture(const GraphKey& key, StreamView stream, const Step& step) {
  Entry entry = record(key, stream, step);
  // NCCL needs every rank's graph to come from the same capture.
  if (entry.graph.contents_->summary.uses_nccl()) {
    entry.choice += concat(" from its own capture ", ++captures_alone_[key]);
  }
  keep(key, std::move(entry));
}

// No rank waits on the device while another instantiates or destroys a graph.
void GraphCache::capture_together(const GraphKey& key, const Step& step) {
  const std::string choice = "to capture " + to_string(key);
  rank_.together(choice, [&] {
    rank_.synchronize();
    if (const auto& collectives = state_of(rank_).collectives) collectives->begin_joint_capture();
  });
  // NCCL may wait for the peers at each collective, so no rank may stop halfway.
  if (rank_.world_size() > 1 && rank_.communicator() != nullptr) agree_on_step(rank_, choice, step);
  std::optional<Entry> entry;
  rank_.together(choice, [&] { entry = record(key, rank_.stream(), step); });
  if (!entry) return;  // together() has thrown instead
  meet(rank_, {entry->choice});
  keep(key, std::move(*entry));
  captures_alone_.erase(key);
  rank_.barrier();
}

void GraphCache::launch_agreed(Entry& entry) {
  const GraphContents& contents = *entry.graph.contents_;
  if (rank_.world_size() > 1) {
    rank_.check_status();
    rank_.together(entry.choice, [&] { contents.check_usable(rank_.stream()); });
  }
  if (!entry.replayed) entry.replayed = until_idle(rank_, entry.graph);
  state_of(rank_).scratch.forget_contents();
  keep_promise(rank_, contents.summary, [&] { entry.graph.replay(rank_.stream()); });
}

void GraphCache::replay(const GraphKey& key) {
  const auto found = graphs_.find(key);
  if (found != graphs_.end()) {
    launch_agreed(found->second);
    ++stats_.hits;
    return;
  }
  rank_.together("to replay " + to_string(key), [&] {
    enforce(rules::Finding{
        "bucket-shape",
        concat("rank ", rank_.index(), ": no graph of ", to_string(key), " was captured for ",
               rules::name_of(rank_.stream()), "; capture that shape, or pad to one that was")});
  });
}

// Every rank ends with a graph, or none does.
void GraphCache::prepare(const GraphKey& key, const Step& step, bool has_bucket) {
  rank_.together("to prepare " + to_string(key), [&] {
    rank_.synchronize();
    erase(key);
  });
  rank_.prime(step);
  const std::vector<std::string> fits =
      rank_.agree("to weigh " + to_string(key), has_bucket && !over_budget(key, step) ? "y" : "");
  if (std::ranges::none_of(fits, &std::string::empty)) return capture_together(key, step);
  eager_.insert(key);
}

void GraphCache::run(const BucketedStep& step, int size) {
  if (size < 1) fail(ErrorCode::Misuse, "'", step.name, "' takes a positive size, not ", size);
  const int padded = step.padded(size);
  GraphKey key{step.name, {padded}};
  key.shape.insert(key.shape.end(), step.rest_of_shape.begin(), step.rest_of_shape.end());
  const Step at_size = [&](Recorder& recorder) { step.record(recorder, padded); };

  // One rank may have lost its graph, and then all capture again.
  std::string held = graphs_.contains(key) ? "graph" : "";
  if (eager_.contains(key)) held = "eager";
  bool is_ready = !held.empty();
  if (rank_.world_size() > 1) {
    const std::vector<std::string> all = rank_.agree("to run " + to_string(key), held);
    is_ready &= std::ranges::count(all, held) == std::ssize(all);
  }
  if (!is_ready) prepare(key, at_size, size <= step.buckets.sizes().back());

  if (const auto found = graphs_.find(key); found != graphs_.end()) {
    launch_agreed(found->second);
    stats_.hits += is_ready ? 1 : 0;
  } else {
    rank_.run(key, at_size);
    ++stats_.eager_runs;
  }
  stats_.rows += size;
  stats_.padding_rows += padded - size;
}

}  // namespace draftgraph
