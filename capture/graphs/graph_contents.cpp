#include "graphs/graph_contents.hpp"

#include <algorithm>

#include "collectives/collectives.hpp"
#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"

namespace draftgraph {

void StepSummary::add(const Launch& launch) {
  constexpr std::uint32_t kPrime = 16'777'619;
  graph_bytes_ += launch.graph_bytes;
  const std::uint32_t route =
      launch.collective ? 1 + static_cast<std::uint32_t>(launch.collective->kind) : 0;
  uses_nccl_ |= route != 0;
  for (const std::size_t bytes : launch.exchanges) {
    ++exchanges_;
    exchanged_bytes_ += bytes;
    order_ = (order_ * kPrime + static_cast<std::uint32_t>(bytes)) * kPrime + route;
  }
}

std::string StepSummary::describe() const {
  if (!has_exchanges()) return "with no exchange";
  return concat("with ", exchanges_, exchanges_ == 1 ? " exchange" : " exchanges", " of ",
                exchanged_bytes_, " bytes", uses_nccl_ ? concat(" ", kOverNccl) : "", " (pattern ",
                std::hex, order_, ")");
}

void GraphContents::add(const Launch& launch) {
  summary.add(launch);
  if (launch.collective) collectives = launch.collective->collectives;
  for (const Access& access : launch.accesses) {
    buffers.push_back(access.buffer);
    const std::atomic<bool>* flag = BufferOrigin::sleep_flag(access.buffer);
    if (flag != nullptr && std::ranges::count(sleep_flags, flag) == 0) sleep_flags.push_back(flag);
    const auto& lender = BufferOrigin::lender(access.buffer);
    if (!lender) continue;
    const auto is_known = [&](const Loan& loan) {
      return !loan.lender.owner_before(*lender) && !lender->owner_before(loan.lender);
    };
    if (std::ranges::none_of(loans, is_known)) loans.push_back({*lender, launch.name});
  }
}

void GraphContents::check_usable(StreamView stream) const {
  if (collectives) collectives->check_usable();
  for (const std::atomic<bool>* asleep : sleep_flags) {
    if (!*asleep) continue;
    enforce(rules::Finding{
        "stale-pointer",
        concat("rank ", rank, ": the graph cannot replay on ", rules::name_of(stream),
               ", because its memory is asleep; wake it first")});
  }
  for (const auto& [lender, op] : loans) {
    if (!lender.expired()) continue;
    enforce(rules::Finding{
        "stale-pointer",
        concat("rank ", rank, ": the graph cannot replay on ", rules::name_of(stream),
               ", because memory that '", op, "' borrowed has been released; capture it again")});
  }
}

}  // namespace draftgraph
