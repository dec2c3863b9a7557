#include "collectives/collectives.hpp"

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"

namespace draftgraph {

Launch make_launch(const Collective& collective) {
  // The marks around it, and NCCL's own kernel, events and host node.
  constexpr std::size_t kGraphBytes = std::size_t{32} * 1024;
  const char* name =
      collective.kind == Collective::Kind::AllReduce ? "nccl_all_reduce" : "nccl_all_gather";
  return {.name = name,
          .variant = concat(name, " of ", collective.from.size(), " bytes"),
          .accesses = {{collective.from, AccessMode::Read}, {collective.to, AccessMode::Write}},
          .exchanges = {collective.from.size()},
          .graph_bytes = kGraphBytes,
          .collective = std::make_shared<const Collective>(collective)};
}

void Collectives::abort() noexcept {
  if (!is_inherited(*setup_.driver) && !aborted_.exchange(true)) end_waits();
}

void Collectives::check_usable() const {
  if (!aborted_) return;
  fail(ErrorCode::PeerFailure, "rank ", setup_.rank, ": its NCCL communicator on device ",
       setup_.device, " was aborted when a peer failed, so nothing that uses it can run; make the ",
       "group again");
}

}  // namespace draftgraph
