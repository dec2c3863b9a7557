#include "cuda/nccl_collectives.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/membership.hpp"

namespace draftgraph {
namespace {

constexpr const char* kReason = "draftgraph was built without nccl.h";

[[noreturn]] void refuse() { fail(ErrorCode::Device, "NCCL cannot be used: ", kReason); }

}  // namespace

std::shared_ptr<Collectives> make_nccl_collectives(const CollectiveSetup& /*setup*/) { refuse(); }

std::string describe_nccl() { return concat("none: ", kReason); }

std::string make_nccl_id() { refuse(); }

Membership membership_from_nccl_id(const std::string& /*id*/, int /*rank*/, int /*world_size*/,
                                   int /*device*/, const Deadlines& /*deadlines*/) {
  refuse();
}

Membership membership_from_nccl(const LentNccl& /*lent*/, const Deadlines& /*deadlines*/) {
  refuse();
}

}  // namespace draftgraph
