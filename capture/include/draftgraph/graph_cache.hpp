#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/handles.hpp"
#include "draftgraph/recorder.hpp"

namespace draftgraph {

// A step's name and its whole shape, so that 32 x 6 never finds the graph for 192 x 1.
struct GraphKey {
  std::string step;
  std::vector<int> shape;

  auto operator<=>(const GraphKey&) const = default;
};

// Such as "'round' at 32 x 6".
DRAFTGRAPH_API std::string to_string(const GraphKey& key);

// The sizes worth a graph of their own. Anything between two of them is padded up.
class DRAFTGRAPH_API Buckets {
 public:
  // 1, 2, 4, 8, 12, 16, 24, 32, 48, ... up to `largest`, which is always included.
  static Buckets up_to(int largest);
  explicit Buckets(std::vector<int> sizes);

  // The smallest bucket that holds `size`.
  int fit(int size) const;
  // In increasing order.
  const std::vector<int>& sizes() const noexcept { return sizes_; }

 private:
  std::vector<int> sizes_;
};

// A step that can run at any size, such as a batch's.
struct BucketedStep {
  std::string name;
  Buckets buckets;
  std::function<void(Recorder&, int size)> record;
  std::vector<int> rest_of_shape;  // whatever else its launches depend on

  // The size that runs in place of `size`. The caller makes the rows between the two inert.
  int padded(int size) const { return size > buckets.sizes().back() ? size : buckets.fit(size); }
};

struct GraphStats {
  std::uint64_t hits = 0;  // replays of a graph that was there already
  std::uint64_t captures = 0;
  std::uint64_t eager_runs = 0;  // past the last bucket, or the budget
  std::uint64_t rows = 0;        // that run() was asked for
  std::uint64_t padding_rows = 0;
  double capture_ms = 0;
  std::size_t bytes = 0;  // the cost of the graphs that it holds now
};

// Graphs for one rank. They share the rank's scratch pool and may be replayed in any order.
// Dropping one waits for its last replay.
class DRAFTGRAPH_API GraphCache {
 public:
  explicit GraphCache(Rank& rank) : rank_(rank) {}

  // The device memory that a primed step's graph will take, from its launches' `graph_bytes`.
  std::size_t cost(const Step& step) const;
  // Caps the cost of all graphs together. A capture that would pass it is refused before it begins.
  void set_budget(std::size_t bytes);

  // Captures a step that was primed on `stream`, in place of any graph that has this key. A failure
  // leaves the cache as it was. One thread may capture all ranks in turn.
  void capture(const GraphKey& key, StreamView stream, const Step& step);
  // Collective. The same on the rank's stream, but a failure on any rank is every rank's.
  void capture_together(const GraphKey& key, const Step& step);
  // Collective. One graph launch on the rank's stream, if every rank is about to replay the same.
  void replay(const GraphKey& key);
  // Collective. Replays the graph for step.padded(size), which is primed and captured on first use.
  // Past the last bucket or the budget, the step runs eagerly.
  void run(const BucketedStep& step, int size);

  const GraphStats& stats() const noexcept { return stats_; }
  std::size_t size() const noexcept { return graphs_.size(); }
  void clear() noexcept;

 private:
  struct Entry {
    Graph graph;
    std::string choice;              // how its replay is told to the other ranks
    std::shared_ptr<void> replayed;  // once it has been, releasing this waits for the stream
  };

  std::optional<std::string> over_budget(const GraphKey& key, const Step& step) const;
  Entry record(const GraphKey& key, StreamView stream, const Step& step);
  void keep(const GraphKey& key, Entry entry);
  void erase(const GraphKey& key);
  void launch_agreed(Entry& entry);
  void prepare(const GraphKey& key, const Step& step, bool has_bucket);

  Rank& rank_;
  std::map<GraphKey, Entry> graphs_;
  std::set<GraphKey> eager_;  // primed by run(), and left without a graph
  std::map<GraphKey, int>
      captures_alone_;  // of steps over NCCL, since all ranks last did so together
  std::optional<std::size_t> budget_;
  GraphStats stats_;
};

}  // namespace draftgraph
