#pragma once

#include <memory>
#include <string>
#include <vector>

#include "draftgraph/launch.hpp"

namespace draftgraph {

// What ranks compare of a step before they run it, and what its graph costs.
class StepSummary {
 public:
  void add(const Launch& launch);

  bool has_exchanges() const { return exchanges_ > 0; }
  bool uses_nccl() const { return uses_nccl_; }
  std::size_t graph_bytes() const { return graph_bytes_; }
  // Equal on two ranks only if they exchange the same sizes in the same order.
  std::string describe() const;

 private:
  std::size_t graph_bytes_ = 0;
  std::size_t exchanges_ = 0;
  std::size_t exchanged_bytes_ = 0;
  std::uint32_t order_ = 0;
  bool uses_nccl_ = false;
};

// In a description of a step whose exchanges pair up by their order alone.
inline constexpr const char* kOverNccl = "over NCCL";

// What a graph's launches need for as long as it can be replayed.
struct GraphContents {
  struct Loan {
    std::weak_ptr<void> lender;
    std::string op;
  };

  void add(const Launch& launch);
  // Throws if a replay would use something that has gone.
  void check_usable(StreamView stream) const;

  int rank = 0;
  StepSummary summary;
  std::vector<Buffer> buffers;
  std::vector<Loan> loans;                            // each lender once
  std::vector<const std::atomic<bool>*> sleep_flags;  // each once; the buffers keep them alive
  std::shared_ptr<Collectives> collectives;
  std::shared_ptr<void> charge;  // its cost, in the device's figures
};

}  // namespace draftgraph
