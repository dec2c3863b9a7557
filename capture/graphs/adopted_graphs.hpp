// Holds what callers' own graphs use. CUDA says when such a graph has gone, but on a thread that
// may free nothing, so the release waits for a moment that is safe.
#pragma once

#include <functional>
#include <vector>

#include "graphs/graph_contents.hpp"

namespace draftgraph {

class Rank;

// The graph exists for as long as `token` does. `releases` run when its contents go.
void hold_for_adopted_graph(const Rank& rank, const std::weak_ptr<void>& token,
                            GraphContents contents, std::vector<std::function<void()>> releases);

// Releases what was held for graphs that have gone: this rank's, and those of ranks that have gone.
void release_adopted_graphs(const Rank& rank) noexcept;

// The same for a rank that is going.
void forget_adopter(const Rank& rank) noexcept;

}  // namespace draftgraph
