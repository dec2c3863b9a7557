#pragma once

#include <map>
#include <string>
#include <vector>

#include "draftgraph/handles.hpp"
#include "draftgraph/recorder.hpp"

namespace draftgraph {

// A step's name and its whole shape, so that 32 x 6 never finds the graph for 192 x 1.
struct GraphKey {
  std::string step;
  std::vector<int> shape;

  auto operator<=>(const GraphKey&) const = default;
};

// The sizes worth a graph of their own. Anything between two of them is padded up.
class Buckets {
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

// Graphs for one rank. They share the rank's scratch pool and may be replayed in any order.
class GraphCache {
 public:
  explicit GraphCache(Rank& rank) : rank_(rank) {}

  // Captures a primed step on `stream`, in place of any graph that has this key. A failure leaves
  // the cache as it was.
  void capture(const GraphKey& key, StreamView stream, const Step& step);
  // One graph launch on the rank's stream.
  void replay(const GraphKey& key) const;
  std::size_t size() const noexcept { return graphs_.size(); }
  void clear() noexcept { graphs_.clear(); }

 private:
  Rank& rank_;
  std::map<GraphKey, Graph> graphs_;
};

}  // namespace draftgraph
